//! `lapse doctor`: what in the servers' settings and state keeps memory from coming back, or puts data at risk.

mod acl;
mod coverage;
mod expiry;
mod finding;
mod memory;
mod node;
mod report;

use anyhow::{Result, ensure};

use super::data::{Store, replicas};
use super::{ConfigOrUrl, output};
use crate::net::Address;
use crate::resp::Command;
use crate::rules::Rule;
use crate::upstream::{Fleet, UpstreamError};
use finding::{Finding, Level};
use node::Node;
use report::Report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: ConfigOrUrl,
    /// Apply the fixes that cannot lose data: lazy freeing, defragmentation, expiry effort
    #[arg(long)]
    fix: bool,
    /// Also fail if a warning or a problem remains
    #[arg(long)]
    strict: bool,
    /// How many keys of each db to check for missing TTLs
    #[arg(long, value_name = "COUNT", default_value_t = 200_000)]
    sample: u64,
    #[command(flatten)]
    format: output::Format,
}

pub async fn run(args: Args) -> Result<()> {
    const PACE: u8 = 50;
    let (upstream, rules) = args.source.load()?;
    let fleet = Fleet::connect(upstream.clone()).await?;
    let mut report = Report::default();
    let nodes = examine(&fleet, &mut report).await;
    for node in &nodes {
        let mut findings = [memory::findings(node), expiry::findings(node, &nodes, &rules)].concat();
        findings.extend(acl_findings(&fleet, node, &rules).await);
        for finding in findings.iter_mut().filter(|_| args.fix && node.settings.is_some()) {
            apply(&fleet, &node.address, finding).await;
        }
        report.add(&node.address, findings);
    }
    // Last, since a scan frees the expired keys that it meets.
    if !rules.is_empty() && args.sample > 0 {
        let sample = async { coverage::findings(&Store::connect(upstream, PACE).await?, &rules, args.sample).await };
        report
            .add_general(sample.await.unwrap_or_else(|error| vec![Finding::failure("coverage", format!("{error:#}"))]));
    }
    args.format.print(&report.sorted())?;
    ensure!(report.count(Level::Failed) == 0, "some checks or fixes failed");
    ensure!(!args.strict || report.count(Level::Problem) + report.count(Level::Warning) == 0, "there are findings");
    Ok(())
}

/// The primaries and their replicas, which a failover makes primaries.
async fn examine(fleet: &Fleet, report: &mut Report) -> Vec<Node> {
    let members = fleet.topology().shards.iter().flat_map(|shard| [&shard.primary].into_iter().chain(&shard.replicas));
    let (mut addresses, mut nodes): (Vec<_>, Vec<_>) = (members.cloned().collect(), Vec::new());
    let _spinner = output::spinner("examining the servers".into());
    for index in 0.. {
        let Some(address) = addresses.get(index).cloned() else { break };
        match fleet.with(&address, Node::examine).await {
            Ok(node) => {
                // A cluster announces better addresses for its replicas, but only once they have had a write.
                let shard = fleet.topology().shards.iter().find(|shard| shard.primary == address);
                let is_announced = shard.is_some_and(|shard| shard.replicas.len() >= replicas(&node.info).count());
                let followers = replicas(&node.info).filter(|_| !is_announced);
                for replica in followers.filter_map(|each| Some((*each.get("ip")?, each.get("port")?.parse().ok()?))) {
                    let replica = address.neighbor(replica.0, replica.1);
                    addresses.extend((!addresses.contains(&replica)).then_some(replica));
                }
                nodes.push(node);
            }
            Err(error) => report.add(&address, vec![Finding::failure("connection", error.to_string())]),
        }
    }
    nodes
}

async fn acl_findings(fleet: &Fleet, node: &Node, rules: &[Rule]) -> Vec<Finding> {
    match fleet.with(&node.address, async |connection| acl::findings(connection, node, rules).await).await {
        Ok(findings) => findings,
        Err(UpstreamError::Refused { text, .. }) => {
            vec![Finding::new("acl", Level::Note, format!("not checked: {text}"))]
        }
        Err(error) => vec![Finding::failure("acl", error.to_string())],
    }
}

async fn apply(fleet: &Fleet, address: &Address, finding: &mut Finding) {
    for (name, value) in finding.safe_settings.clone() {
        finding.level = Level::Fixed;
        if let Err(error) = fleet.ask(address, Command::new("CONFIG").args(["SET", name, &value])).await {
            finding.level = Level::Failed;
            finding.evidence += &format!("; the fix failed: {error}");
            return;
        }
    }
}
