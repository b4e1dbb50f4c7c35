//! The findings of all nodes, each said once.

use std::fmt;

use console::{Style, style};
use serde::Serialize;

use super::finding::{Finding, Level};
use crate::net::Address;
use crate::ops::output::counted;

#[derive(Default, Serialize)]
pub struct Report {
    nodes: Vec<String>,
    findings: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    finding: Finding,
    /// Empty for a finding about the data as a whole.
    nodes: Vec<String>,
}

impl Report {
    pub fn add(&mut self, node: &Address, findings: Vec<Finding>) {
        self.nodes.push(node.to_string());
        for finding in findings {
            match self.findings.iter_mut().find(|entry| entry.finding == finding) {
                Some(entry) => entry.nodes.push(node.to_string()),
                None => self.findings.push(Entry { finding, nodes: vec![node.to_string()] }),
            }
        }
    }

    pub fn add_general(&mut self, findings: Vec<Finding>) {
        self.findings.extend(findings.into_iter().map(|finding| Entry { finding, nodes: Vec::new() }));
    }

    pub fn sorted(&mut self) -> &Self {
        self.findings.sort_by_key(|entry| (entry.finding.level, entry.finding.check));
        self
    }

    pub fn count(&self, level: Level) -> u64 {
        self.findings.iter().filter(|entry| entry.finding.level == level).count() as u64
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Entry { finding, nodes } in &self.findings {
            let (label, color) = match finding.level {
                Level::Failed => ("failed", Style::new().red().bold()),
                Level::Problem => ("problem", Style::new().red().bold()),
                Level::Warning => ("warning", Style::new().yellow()),
                Level::Fixed => ("fixed", Style::new().green().bold()),
                Level::Note => ("note", Style::new()),
                Level::Ok => ("ok", Style::new().green()),
            };
            let place = match nodes.len() {
                some if some == 0 || some == self.nodes.len() => String::new(),
                _ => format!(" on {}", nodes.join(", ")),
            };
            writeln!(f, "{:8} {}{place}: {}", color.apply_to(label), style(finding.check).bold(), finding.evidence)?;
            finding.fix.iter().try_for_each(|step| writeln!(f, "{:8}   > {step}", ""))?;
        }
        let (problems, warnings) = (self.count(Level::Problem), self.count(Level::Warning));
        let nodes = counted(self.nodes.len() as u64, "node");
        writeln!(f, "\n{nodes}: {}, {}.", counted(problems, "problem"), counted(warnings, "warning"))?;
        let fixable = self.findings.iter().map(|entry| &entry.finding);
        let fixable = fixable.filter(|finding| finding.level == Level::Warning && !finding.safe_settings.is_empty());
        let mut fixable: Vec<_> = fixable.map(|finding| finding.check).collect();
        fixable.dedup();
        if !fixable.is_empty() {
            writeln!(
                f,
                "These fixes cannot lose data, and --fix applies them where CONFIG works: {}.",
                fixable.join(", ")
            )?;
        }
        if self.count(Level::Fixed) > 0 {
            writeln!(f, "The fixes last until a restart: put them in redis.conf, or run CONFIG REWRITE.")?;
        }
        Ok(())
    }
}
