//! The command line.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use lapse_proxy::ops;

/// Stops Redis hashes from growing forever, without changing the applications that write them
#[derive(Parser)]
#[command(name = "lapse", version)]
enum Lapse {
    /// Run the proxy
    Proxy(ops::proxy::Args),
    /// Check a config file
    Check(ops::check::Args),
    /// Show what the rules do to a key
    Explain(ops::explain::Args),
    /// Find out which key patterns hold the memory, and suggest rules (read-only)
    Audit(ops::audit::Args),
    /// Apply the rules to existing data (a dry run without --apply)
    Sweep(ops::sweep::Args),
    /// Take back what a sweep did
    Undo(ops::undo::Args),
    /// Check the servers' memory, eviction, expiry and ACL settings
    Doctor(ops::doctor::Args),
    /// Unlink the keys of ads that have gone offline
    Offline(ops::offline::Args),
    /// Copy a dump without the module's deadlines, for a server that lacks the module
    Strip(ops::strip::Args),
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match Lapse::parse() {
        Lapse::Proxy(args) => ops::proxy::run(args).await,
        Lapse::Check(args) => ops::check::run(args).await,
        Lapse::Explain(args) => ops::explain::run(&args),
        Lapse::Audit(args) => ops::audit::run(args).await,
        Lapse::Sweep(args) => ops::sweep::run(args).await,
        Lapse::Undo(args) => ops::undo::run(args).await,
        Lapse::Doctor(args) => ops::doctor::run(args).await,
        Lapse::Offline(args) => ops::offline::run(args).await,
        Lapse::Strip(args) => ops::strip::run(&args),
        Lapse::Completions { shell } => {
            clap_complete::generate(shell, &mut Lapse::command(), "lapse", &mut io::stdout());
            Ok(())
        }
    };
    outcome.map_or_else(
        |error| {
            writeln!(io::stderr(), "error: {error:#}").ok();
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
