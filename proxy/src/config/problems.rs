//! Collects what is wrong with a config file, so that one run reports it all.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::Spanned;

use super::parse_duration;

/// An optional setting, with its place in the file.
pub type Setting = Option<Spanned<String>>;

/// One line per problem: `FILE:LINE: cause`.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct ConfigError(Vec<String>);

impl ConfigError {
    pub(super) fn whole(path: &Path, cause: impl Display) -> Self {
        Self(vec![format!("cannot read {}: {cause}", path.display())])
    }

    pub(super) fn at(path: &Path, line: usize, cause: &str) -> Self {
        Self(vec![describe(path, line, cause)])
    }
}

fn describe(path: &Path, line: usize, cause: &str) -> String {
    format!("{}:{line}: {}", path.display(), cause.trim().replace(char::is_control, " "))
}

pub struct Problems<'a> {
    path: &'a Path,
    newlines: Vec<usize>,
    found: Vec<(usize, String)>,
}

impl<'a> Problems<'a> {
    pub fn new(text: &str, path: &'a Path) -> Self {
        Self { path, newlines: memchr::memchr_iter(b'\n', text.as_bytes()).collect(), found: Vec::new() }
    }

    pub fn line_of(&self, span: &Range<usize>) -> usize {
        1 + self.newlines.partition_point(|&newline| newline < span.start)
    }

    /// Records a problem. Always `None`, to stand in for the value that could not be had.
    pub fn add<T>(&mut self, span: Range<usize>, cause: impl Display) -> Option<T> {
        self.found.push((self.line_of(&span), cause.to_string()));
        None
    }

    pub fn value<T, E: Display>(
        &mut self,
        name: &str,
        text: &Spanned<String>,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        parse(text.get_ref()).map_or_else(|error| self.add(text.span(), format!("{name}: {error:#}")), Some)
    }

    pub fn read<T, E: Display>(
        &mut self,
        name: &str,
        setting: &Setting,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        self.value(name, setting.as_ref()?, parse)
    }

    /// A duration above zero.
    pub fn duration(&mut self, name: &str, setting: &Setting) -> Option<Duration> {
        self.read(name, setting, |text| match parse_duration(text)? {
            Duration::ZERO => Err("it must be above zero".to_owned()),
            duration => Ok(duration),
        })
    }

    pub fn choice<T: Copy>(&mut self, name: &str, setting: &Setting, choices: &[(&str, T)]) -> Option<T> {
        self.read(name, setting, |text| {
            let choice = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
            let words = || choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ");
            choice.map(|(_, value)| *value).ok_or_else(|| format!("{text:?} is not one of {}", words()))
        })
    }

    /// Loads the file that a setting names, relative to the config file.
    pub fn file<T, E: Display>(
        &mut self,
        name: &str,
        setting: &Setting,
        load: impl FnOnce(&Path) -> Result<T, E>,
    ) -> Option<T> {
        let folder = self.path.parent().map_or_else(PathBuf::new, Path::to_owned);
        self.read(name, setting, |text| {
            let path = folder.join(text);
            load(&path).map_err(|error| format!("{}: {error:#}", path.display()))
        })
    }

    pub fn finish<T>(mut self, value: Option<T>) -> Result<T, ConfigError> {
        self.found.sort_by_key(|(line, _)| *line);
        let problems: Vec<_> = self.found.iter().map(|(line, cause)| describe(self.path, *line, cause)).collect();
        value.filter(|_| problems.is_empty()).ok_or(ConfigError(problems))
    }
}
