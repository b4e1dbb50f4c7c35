//! The config file, read and checked in full before anything acts on it.

mod connection;
mod offline;
mod problems;
mod rule;
mod units;

use std::fs::File;
use std::io::Read;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio_rustls::rustls::ServerConfig;
use toml::Spanned;

pub use offline::Offline;
pub use problems::ConfigError;
use problems::{Problems, Setting};
pub use units::{parse_duration, show_duration};

use crate::net::Address;
use crate::rules::RuleSet;
use crate::upstream::Upstream;

const MAX_FILE_SIZE: u64 = 16 << 20;

pub struct Config {
    pub server: Server,
    pub tls: Option<Arc<ServerConfig>>,
    pub upstream: Arc<Upstream>,
    pub rules: RuleSet,
    pub offline: Option<Offline>,
}

/// The settings of `lapse proxy` that hold until it restarts.
#[derive(Clone, PartialEq)]
pub struct Server {
    pub listen: Address,
    pub admin: Option<Address>,
    pub threads: Option<NonZeroUsize>,
    pub protected_mode: bool,
    pub drain_timeout: Duration,
    pub limits: Limits,
    pub log_format: LogFormat,
    pub log_level: tracing::Level,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Limits {
    pub max_clients: usize,
    pub max_bulk: usize,
    pub request_buffer: usize,
    pub reply_buffer: usize,
    pub subscriber_buffer: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LogFormat {
    Text,
    Json,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes));
        if read.map_err(|error| ConfigError::whole(path, error))? as u64 > MAX_FILE_SIZE {
            return Err(ConfigError::whole(path, "it is larger than 16 MiB"));
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            let line = 1 + memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count();
            ConfigError::at(path, line, "this is not UTF-8; save the file in that encoding")
        })?;
        Self::parse(text, path)
    }

    /// `path` names the file in errors, and is what relative paths in it start from.
    pub fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        let mut problems = Problems::new(text, path);
        let config = match toml::from_str::<Document>(text) {
            Ok(document) => document.check(&mut problems),
            // Not the error's own rendering, which quotes the line, password and all.
            Err(error) => {
                let span = error.span().unwrap_or_default();
                let line = text.lines().nth(problems.line_of(&span) - 1).unwrap_or_default();
                problems.add(span, format!("{}{}", error.message(), pasting_hint(line)))
            }
        };
        problems.finish(config)
    }
}

/// For what comes along when a config is copied from a page, and is hard to see.
fn pasting_hint(line: &str) -> &'static str {
    if line.contains(|each: char| each.is_whitespace() && !each.is_ascii()) {
        "; the line has a no-break or other unusual space"
    } else if line.contains(['“', '”', '‘', '’']) {
        "; the line has curly quotes"
    } else if line.starts_with("```") {
        "; the line is a Markdown fence"
    } else {
        ""
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    upstream: Spanned<String>,
    listen: Setting,
    admin: Setting,
    password_env: Setting,
    password_file: Setting,
    sentinel_username: Option<String>,
    sentinel_password_env: Setting,
    sentinel_password_file: Setting,
    timeout: Setting,
    drain_timeout: Setting,
    threads: Option<Spanned<NonZeroUsize>>,
    protected_mode: Option<bool>,
    log_format: Setting,
    log_level: Setting,
    tls: Option<Spanned<connection::TlsSection>>,
    upstream_tls: Option<Spanned<connection::UpstreamTlsSection>>,
    #[serde(default)]
    limits: LimitsSection,
    #[serde(default)]
    rule: Vec<Spanned<rule::RuleSection>>,
    offline: Option<Spanned<offline::OfflineSection>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct LimitsSection {
    max_clients: Option<NonZeroUsize>,
    max_bulk: Setting,
    request_buffer: Setting,
    reply_buffer: Setting,
    subscriber_buffer: Setting,
}

impl Document {
    fn check(self, problems: &mut Problems<'_>) -> Option<Config> {
        let server = self.server(problems);
        let tls = self.tls.as_ref().and_then(|section| connection::listener_tls(section, problems));
        let upstream = connection::upstream(&self, problems);
        let rules = rule::rule_set(&self.rule, problems);
        let offline = self.offline.as_ref().and_then(|section| offline::check(section, problems));
        if upstream.as_ref().is_some_and(|upstream| upstream.locator.seeds().contains(&server.listen)) {
            return problems
                .add(self.upstream.span(), "upstream: this is where the proxy itself listens; set `listen`");
        }
        Some(Config { server, tls, upstream: upstream?.into(), rules: rules?, offline })
    }

    fn server(&self, problems: &mut Problems<'_>) -> Server {
        const MAX_THREADS: usize = 256;
        if let Some(threads) = self.threads.as_ref().filter(|threads| threads.get_ref().get() > MAX_THREADS) {
            problems.add::<()>(threads.span(), format!("threads: at most {MAX_THREADS}"));
        }
        let log_formats = [("text", LogFormat::Text), ("json", LogFormat::Json)];
        Server {
            listen: problems
                .read("listen", &self.listen, str::parse)
                .unwrap_or_else(|| Address::tcp("127.0.0.1", 6380)),
            admin: problems.read("admin", &self.admin, str::parse),
            threads: self.threads.as_ref().map(|threads| *threads.get_ref()),
            protected_mode: self.protected_mode.unwrap_or(true),
            drain_timeout: problems.duration("drain_timeout", &self.drain_timeout).unwrap_or(Duration::from_secs(10)),
            limits: self.limits.check(problems),
            log_format: problems.choice("log_format", &self.log_format, &log_formats).unwrap_or(LogFormat::Text),
            log_level: problems.read("log_level", &self.log_level, str::parse).unwrap_or(tracing::Level::INFO),
        }
    }
}

impl LimitsSection {
    fn check(&self, problems: &mut Problems<'_>) -> Limits {
        let mut size = |name, setting, default| problems.read(name, setting, units::parse_size).unwrap_or(default);
        Limits {
            max_clients: self.max_clients.map_or(10_000, NonZeroUsize::get),
            max_bulk: size("max_bulk", &self.max_bulk, 512 << 20),
            request_buffer: size("request_buffer", &self.request_buffer, 1 << 30),
            reply_buffer: size("reply_buffer", &self.reply_buffer, 1 << 30),
            subscriber_buffer: size("subscriber_buffer", &self.subscriber_buffer, 32 << 20),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const EXAMPLE: &str = r#"upstream = "redis://127.0.0.1:6379"

[[rule]]
match = "xxx:<ad>:<date>"
keep = "7d"

[[rule]]
match = "xxx:<ad>"
field_ttl = "30d"
window = "fixed"

[offline]
channel = "ad:offline"
unlink = ["xxx:<ad>", "xxx:<ad>:<date>"]
"#;

    fn parse(text: &str) -> Result<Config, String> {
        Config::parse(text, Path::new("lapse.toml")).map_err(|error| error.to_string())
    }

    #[test]
    fn the_way_a_file_is_saved_or_typed_does_not_matter() {
        let typed =
            format!("\u{feff}{}", EXAMPLE.replace('\n', " \r\n").replace("30d", "30 Days").replace("fixed", "Fixed"));
        assert_eq!(*parse(&typed).unwrap().rules, *parse(EXAMPLE).unwrap().rules);
    }

    #[test]
    fn every_problem_is_named_with_its_line() {
        let error = parse(&EXAMPLE.replace("7d", "7").replace("\"xxx:<ad>\",", "\"xxx:<ad>*\",")).err().unwrap();
        let lines: Vec<_> = error.lines().collect();
        assert!(lines[0].starts_with("lapse.toml:5: keep: \"7\" has no unit"), "{error}");
        assert!(lines[1].starts_with("lapse.toml:14: unlink: ") && lines[1].contains("not delimited"), "{error}");
        let error = parse(&EXAMPLE.replace("field_ttl", "feild_ttl")).err().unwrap();
        assert!(error.starts_with("lapse.toml:9: unknown field `feild_ttl`"), "{error}");
    }

    #[test]
    fn what_pasting_brings_along_is_named() {
        for (typed, cause) in [("keep =\u{a0}\"7d\"", "no-break"), ("keep = “7d”", "curly"), ("```", "fence")] {
            let error = parse(&EXAMPLE.replace("keep = \"7d\"", typed)).err().unwrap();
            assert!(error.starts_with("lapse.toml:5: ") && error.contains(cause), "{error}");
        }
    }

    #[test]
    fn errors_never_quote_a_password() {
        for line in
            ["\"redis://:hunter2@host:port\"", "\"redis://:hunter2@host", "\"http://:hunter2@h\"", "\":hunter2@h\""]
        {
            assert!(!parse(&format!("upstream = {line}")).err().unwrap().contains("hunter2"), "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn a_damaged_file_is_accepted_or_blamed_by_line(edits in vec((0..EXAMPLE.len(), r#"[\[\]"=<>*:\n0-9dé% ]?"#), 1..4)) {
            let mut pieces: Vec<_> = EXAMPLE.chars().map(String::from).collect();
            for (position, text) in edits {
                pieces[position] = text;
            }
            for line in parse(&pieces.concat()).err().iter().flat_map(|error| error.lines()) {
                prop_assert!(line.split(':').nth(1).is_some_and(|number| number.parse::<usize>().is_ok()), "{}", line);
            }
        }
    }
}
