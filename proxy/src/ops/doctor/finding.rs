//! One thing that the doctor has to say.

use serde::Serialize;

/// The most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// A check or a fix could not be carried out.
    Failed,
    /// Data or writes are being lost, or a rule cannot work.
    Problem,
    Warning,
    Fixed,
    Note,
    Ok,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub evidence: String,
    /// Commands to run, or steps to take.
    pub fix: Vec<String>,
    /// What `--fix` sets, in this order.
    #[serde(skip)]
    pub safe_settings: Vec<(&'static str, String)>,
}

impl Finding {
    pub fn new(check: &'static str, level: Level, evidence: impl Into<String>) -> Self {
        Self { check, level, evidence: evidence.into(), fix: Vec::new(), safe_settings: Vec::new() }
    }

    pub fn failure(check: &'static str, cause: String) -> Self {
        Self::new(check, Level::Failed, cause)
    }

    /// A step that is for the operator to decide on.
    pub fn advise(mut self, step: impl Into<String>) -> Self {
        self.fix.push(step.into());
        self
    }

    /// A setting that cannot lose data.
    pub fn set(mut self, name: &'static str, value: impl ToString) -> Self {
        let value = value.to_string();
        self.fix.push(format!("CONFIG SET {name} {value}"));
        self.safe_settings.push((name, value));
        self
    }
}
