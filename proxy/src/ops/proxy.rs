//! `lapse proxy`: starts the parts, and answers signals.

use std::convert::Infallible;
use std::future::pending;
use std::io::{self, IsTerminal};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use tracing::{error, info, warn};

use super::ConfigFile;
use crate::config::{self, Config, LogFormat};
use crate::metrics::METRICS;
use crate::relay::{Listener, Monitor, Relay};
use crate::resp::{Command, ReplyExt};
use crate::rules::Mode;
use crate::upstream::Fleet;
use crate::{admin, offline};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
}

type Service = LocalBoxFuture<'static, Infallible>;

pub async fn run(args: Args) -> Result<()> {
    let mut config = args.config.load()?;
    start_logging(&config.server);
    LazyLock::force(&METRICS);
    raise_file_limit(&config.server);
    let (monitor, watcher) = Monitor::start(config.upstream.clone()).await?;
    warn_of_blocking_expiry(monitor.fleet(), &config).await;
    let mut relay = Relay::start(&config, watcher.clone()).await?;
    let mut offline = start_offline(&config).await?;
    let (mut hangups, mut terminations, mut interrupts) =
        (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    if let Some(address) = &config.server.admin {
        let listener = Listener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        tokio::spawn(admin::serve(listener, watcher));
    }
    info!(listen = %config.server.listen, layout = ?monitor.fleet().topology().layout, rules = config.rules.len(), "ready");

    let serve = async {
        loop {
            tokio::select! {
                () = relay.accept() => {}
                never = &mut offline => match never {},
                _ = hangups.recv() => {
                    let outcome = reload(&args.config, &mut config, &mut relay, &mut offline).await;
                    METRICS.reloads.with_label_values(&[if outcome.is_ok() { "applied" } else { "refused" }]).inc();
                    match outcome {
                        Ok(()) => info!(rules = config.rules.len(), "reloaded"),
                        Err(cause) => error!("keeping the old config: {}", format!("{cause:#}").replace('\n', "; ")),
                    }
                }
                _ = terminations.recv() => break,
                _ = interrupts.recv() => break,
            }
        }
        info!("draining");
        tokio::select! {
            _ = timeout(config.server.drain_timeout, relay.drain()) => {}
            _ = interrupts.recv() => {}
            never = offline => match never {},
        }
        info!(clients_cut_off = METRICS.clients.get(), "stopped");
    };
    tokio::select! {
        never = monitor.run() => match never {},
        () = serve => Ok(()),
    }
}

async fn reload(file: &ConfigFile, current: &mut Config, relay: &mut Relay, offline: &mut Service) -> Result<()> {
    let mut new = file.load()?;
    let same_upstream = new.upstream.is_same_as(&current.upstream);
    if new.server != current.server || !same_upstream || new.tls.is_some() != current.tls.is_some() {
        warn!("only rules, [offline] and the certificate in [tls] are reloaded: the other changes need a restart");
    }
    (new.server, new.upstream) = (current.server.clone(), current.upstream.clone());
    relay.admit(&new.rules)?;
    if new.offline != current.offline {
        // The old sources listen until the new ones do, so that no message falls between them.
        *offline = tokio::select! {
            started = start_offline(&new) => started?,
            never = &mut *offline => match never {},
        };
    }
    relay.reload(&new);
    *current = new;
    Ok(())
}

async fn start_offline(config: &Config) -> Result<Service> {
    Ok(match &config.offline {
        Some(settings) => offline::serve(config.upstream.clone(), settings.clone()).await?.boxed_local(),
        None => pending().boxed_local(),
    })
}

fn start_logging(settings: &config::Server) {
    let logger =
        tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(settings.log_level).with_target(false);
    match settings.log_format {
        LogFormat::Text => logger.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
}

fn raise_file_limit(settings: &config::Server) {
    match rlimit::increase_nofile_limit(u64::MAX) {
        Ok(files) if files > settings.limits.max_clients as u64 => {}
        Ok(files) => {
            warn!(files, "the limit on open files is below limits.max_clients: raise it with ulimit -n or LimitNOFILE")
        }
        Err(error) => warn!(%error, "cannot raise the limit on open files"),
    }
}

/// A server that hides its settings gets the benefit of the doubt.
async fn warn_of_blocking_expiry(fleet: &Fleet, config: &Config) {
    const SETTING: &str = "lazyfree-lazy-expire";
    if !config.rules.iter().any(|rule| rule.key_lifetime.is_some() && rule.mode == Mode::Enforce) {
        return;
    }
    for address in fleet.topology().primaries() {
        let Ok(reply) = fleet.ask(address, Command::new("CONFIG").args(["GET", SETTING])).await else { continue };
        if reply.field(SETTING).and_then(ReplyExt::text).is_ok_and(|value| value == "no") {
            warn!(%address, "{SETTING} is off, so a huge hash that reaches its key TTL will block this server; fix: CONFIG SET {SETTING} yes");
        }
    }
}
