//! What the operator sees: a report on stdout, progress on stderr.

use std::fmt::{self, Display, Formatter};
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::text::Printable;

#[derive(clap::Args)]
pub struct Format {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    /// A reader that has seen enough and closed the pipe is no failure.
    pub fn print(&self, report: &(impl Serialize + Display)) -> Result<()> {
        let text = if self.json { serde_json::to_string_pretty(report)? } else { report.to_string() };
        match writeln!(io::stdout(), "{}", text.trim_end()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot print the report"),
            _ => Ok(()),
        }
    }
}

/// Tells the operator something now, ahead of the report.
pub fn announce(text: impl Display) {
    writeln!(io::stderr(), "{text}").ok();
}

/// Drawn on a terminal only, and gone once dropped.
pub fn progress(activity: &'static str, total: u64) -> ProgressBar {
    shown(ProgressBar::new(total), "{msg} {wide_bar} {percent}%, {eta} left").with_message(activity)
}

/// Like [`progress`], for work of unknown length.
pub fn spinner(activity: String) -> ProgressBar {
    shown(ProgressBar::new_spinner(), "{spinner} {msg} ({elapsed})").with_message(activity)
}

fn shown(bar: ProgressBar, template: &str) -> ProgressBar {
    bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar.with_finish(ProgressFinish::AndClear)
}

/// Plain columns. A heading that starts with `>` is aligned right.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings.iter().map(|heading| heading.trim_start_matches('>')));
    for (column, heading) in table.add_rows(rows).column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if heading.starts_with('>') { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt()
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

pub fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

/// `1 key`, `1,200 keys`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Only none is `0%` and only all is `100%`.
pub fn percent(part: u64, whole: u64) -> String {
    match (100.0 * part as f64 / whole as f64).round() {
        _ if part == 0 => "0%".into(),
        0.0 => "<1%".into(),
        100.0 if part < whole => ">99%".into(),
        rounded => format!("{rounded}%"),
    }
}

/// Keys that the operator should know of: how many, and the first of them by name.
#[derive(Default, Serialize)]
pub struct Listing {
    pub count: u64,
    first: Vec<Listed>,
}

#[derive(Serialize)]
struct Listed {
    key: String,
    detail: String,
}

impl Listing {
    pub fn add(&mut self, key: &[u8], detail: impl Display) {
        self.count += 1;
        if self.first.len() < 1000 {
            self.first.push(Listed { key: Printable(key).shortened(), detail: detail.to_string() });
        }
    }

    /// Nothing if the list is empty.
    pub fn show(&self, f: &mut Formatter<'_>, heading: &str) -> fmt::Result {
        const SHOWN: usize = 20;
        if self.count > 0 {
            writeln!(f, "\n{heading}:")?;
        }
        self.first.iter().take(SHOWN).try_for_each(|Listed { key, detail }| writeln!(f, "  {key}: {detail}"))?;
        match self.count.saturating_sub(SHOWN as u64) {
            0 => Ok(()),
            more => writeln!(f, "  and {} more", count(more)),
        }
    }
}
