//! A BGSAVE of every primary, known to have begun after we asked.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use crate::net::Address;
use crate::ops::data::info;
use crate::ops::output;
use crate::resp::{Command, ReplyExt};
use crate::text::Printable;
use crate::upstream::{Fleet, Info, UpstreamError};

#[derive(Serialize)]
pub struct Backup {
    pub node: String,
    /// On that node's machine. Unknown where CONFIG is disabled.
    pub path: Option<String>,
}

/// One primary at a time: several may share a machine, and each fork can double its memory.
pub async fn take(fleet: &Fleet, backups: &mut Vec<Backup>) -> Result<()> {
    for primary in fleet.topology().primaries() {
        let blame =
            || format!("no backup of {primary}, so nothing was changed; --no-backup relies on the undo file alone");
        save(fleet, primary).await.with_context(blame)?;
        let path = location(fleet, primary).await;
        output::announce(format!("backup: {primary} saved {}", path.as_deref().unwrap_or("to its data directory")));
        backups.push(Backup { node: primary.to_string(), path });
    }
    output::announce(
        "The next autosave replaces a backup: copy it now to keep it. The undo file does not depend on it.",
    );
    Ok(())
}

async fn save(fleet: &Fleet, primary: &Address) -> Result<()> {
    let _spinner = output::spinner(format!("saving {primary}"));
    let before = loop {
        // A save that is under way may lack the latest writes, so its end proves nothing.
        let before = wait_until(fleet, primary, &["rdb_bgsave_in_progress", "aof_rewrite_in_progress"]).await?;
        match fleet.ask(primary, Command::new("BGSAVE")).await {
            Ok(reply) if reply.text()?.contains("started") => break before,
            Ok(reply) => bail!("the server answered BGSAVE with {}", Printable(reply.bytes()?)),
            Err(UpstreamError::Refused { text, .. })
                if text.contains("in progress") || text.contains("child process") =>
            {
                tokio::time::sleep(POLL).await;
            }
            Err(error) => return Err(error.into()),
        }
    };
    let after = wait_until(fleet, primary, &["rdb_bgsave_in_progress"]).await?;
    ensure!(after.text("run_id") == before.text("run_id"), "the server restarted");
    ensure!(after.text("rdb_last_bgsave_status") == Some("ok"), "the BGSAVE failed: see the server's log");
    // A save that is cancelled leaves the status as it was.
    let asked = before.number("server_time_usec").map(|micros| micros / 1_000_000);
    ensure!(after.number("rdb_last_save_time") >= asked, "the BGSAVE was cancelled");
    Ok(())
}

const POLL: Duration = Duration::from_millis(50);

/// The first INFO in which none of the flags is raised.
async fn wait_until(fleet: &Fleet, primary: &Address, lowered: &[&str]) -> Result<Info> {
    loop {
        let info = info(fleet, primary, "default").await?;
        if lowered.iter().all(|flag| info.number(flag) != Some(1)) {
            return Ok(info);
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn location(fleet: &Fleet, primary: &Address) -> Option<String> {
    let setting = async |name| {
        let reply = fleet.ask(primary, Command::new("CONFIG").args(["GET", name])).await.ok()?;
        Some(Printable(reply.field(name).ok()?.bytes().ok()?).to_string())
    };
    Some(Path::new(&setting("dir").await?).join(setting("dbfilename").await?).display().to_string())
}
