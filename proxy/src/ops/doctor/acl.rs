//! Users who may write hashes, but not run what the proxy turns those writes into.

use std::collections::BTreeSet;

use super::finding::{Finding, Level};
use super::node::Node;
use crate::resp::{Command, Reply, ReplyExt};
use crate::rules::{HashWrite, Means, Mode, Rule};
use crate::text::Printable;
use crate::upstream::{Capabilities, Connection, UpstreamError};

pub async fn findings(connection: &mut Connection, node: &Node, rules: &[Rule]) -> Result<Vec<Finding>, UpstreamError> {
    let mut findings = Vec::new();
    let users = connection.ask(Command::new("ACL").arg("USERS")).await?;
    for name in users.items()? {
        let name = name.bytes()?;
        let description = connection.ask(Command::new("ACL").arg("GETUSER").arg(name)).await?;
        if description.field("flags")?.items()?.iter().any(|flag| flag.bytes().is_ok_and(|flag| flag == "off")) {
            continue;
        }
        let mut user = User { connection, name, description: &description };
        let mut missing = BTreeSet::new();
        for write in HashWrite::ALL {
            if user.may_run(&write.name().to_ascii_lowercase()).await? {
                for command in needed(write, &node.capabilities, rules) {
                    missing.extend((!user.may_run(&command).await?).then_some(command));
                }
            }
        }
        if !missing.is_empty() {
            let (name, missing) = (Printable(name), Vec::from_iter(missing));
            let evidence =
                format!("user {name} may write hashes but not run {}: its writes get no TTL", missing.join(", "));
            let fix = format!("ACL SETUSER \"{name}\" +{}", missing.join(" +"));
            findings.push(Finding::new("acl", Level::Problem, evidence).advise(fix));
        }
    }
    if findings.is_empty() {
        findings.push(Finding::new("acl", Level::Ok, "no user's ACL blocks a rewrite"));
    }
    Ok(findings)
}

/// What a user must hold for `write` to get its TTLs. With no rules to go by, what any rule could take.
fn needed(write: HashWrite, server: &Capabilities, rules: &[Rule]) -> Vec<String> {
    let any =
        |has: fn(&Rule) -> bool| rules.is_empty() || rules.iter().any(|rule| rule.mode != Mode::Exempt && has(rule));
    let (fields, key) = (any(|rule| rule.field_ttl.is_some()), any(|rule| rule.key_lifetime.is_some()));
    match server.module {
        true if fields || key => Means::Module(write).commands(),
        true => Vec::new(),
        false => Means::Native { fields: fields && server.field_ttls, key, has_conditions: server.expire_conditions }
            .commands(),
    }
}

struct User<'a> {
    connection: &'a mut Connection,
    name: &'a [u8],
    /// From ACL GETUSER.
    description: &'a Reply,
}

impl User<'_> {
    /// On some key, at least.
    async fn may_run(&mut self, command: &str) -> Result<bool, UpstreamError> {
        // Selectors came with 7.0, as did DRYRUN.
        if self.description.field("selectors").is_err() {
            return self.may_run_by_rules(command).await;
        }
        let described = self.connection.ask(Command::new("COMMAND").args(["INFO", command])).await?;
        let arity = described.items()?.first().and_then(|each| each.items().ok()?.get(1)?.int().ok()).unwrap_or(1);
        let arguments = std::iter::repeat_n("1", arity.unsigned_abs().saturating_sub(1) as usize);
        let trial = Command::new("ACL").arg("DRYRUN").arg(self.name).arg(command).args(arguments);
        Ok(!self.connection.ask(trial).await?.text()?.contains("permissions to run"))
    }

    /// The last of the user's rules that covers the command decides.
    async fn may_run_by_rules(&mut self, command: &str) -> Result<bool, UpstreamError> {
        for rule in self.description.field("commands")?.text()?.rsplit(' ') {
            let subject = rule.trim_start_matches(['+', '-']);
            let covers = match subject.strip_prefix('@') {
                Some("all") => true,
                Some(category) => {
                    let members = self.connection.ask(Command::new("ACL").args(["CAT", category])).await?;
                    members.items()?.iter().any(|member| member.bytes().is_ok_and(|member| member == command))
                }
                None => subject.eq_ignore_ascii_case(command),
            };
            if covers {
                return Ok(rule.starts_with('+'));
            }
        }
        Ok(false)
    }
}
