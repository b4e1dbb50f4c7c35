//! The `[offline]` section.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::{Problems, Setting, parse_duration};
use crate::rules::{Pattern, Template};

#[derive(Clone, PartialEq)]
pub struct Offline {
    pub channel: Option<String>,
    pub online_channel: Option<String>,
    pub stream: Option<String>,
    /// The placeholder that stands for the ad, and its name in events.
    pub id_name: String,
    pub unlink: Vec<Template>,
    /// `None` means the upstream's db.
    pub dbs: Option<Vec<u32>>,
    pub grace: Duration,
    pub recheck: Option<Duration>,
}

impl Offline {
    pub fn channels(&self) -> impl Iterator<Item = &str> {
        self.channel.iter().chain(&self.online_channel).map(String::as_str)
    }

    /// The dbs to clean, given the upstream's.
    pub fn dbs_or(&self, default: u32) -> BTreeSet<u32> {
        self.dbs.as_deref().unwrap_or(&[default]).iter().copied().collect()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OfflineSection {
    channel: Option<String>,
    online_channel: Option<String>,
    stream: Option<String>,
    id: Option<String>,
    unlink: Vec<Spanned<String>>,
    dbs: Option<Vec<u32>>,
    grace: Setting,
    recheck: Setting,
}

pub fn check(section: &Spanned<OfflineSection>, problems: &mut Problems<'_>) -> Option<Offline> {
    let (span, section) = (section.span(), section.get_ref());
    let grace = problems.read("grace", &section.grace, parse_duration).unwrap_or_default();
    let recheck = problems.duration("recheck", &section.recheck);
    if section.unlink.is_empty() {
        return problems.add(span, "unlink: name at least one template");
    }
    if section.dbs.as_ref().is_some_and(Vec::is_empty) {
        return problems.add(span, "dbs: name at least one db, or leave it out for the upstream's");
    }
    let names =
        [("channel", &section.channel), ("online_channel", &section.online_channel), ("stream", &section.stream)];
    for (setting, name) in names {
        if name.as_ref().is_some_and(|name| name.is_empty() || name.trim() != name) {
            return problems.add(span, format!("{setting}: the name is empty, or starts or ends with a space"));
        }
    }
    if section.channel.is_some() && section.channel == section.online_channel {
        return problems.add(span, "channel and online_channel are the same");
    }
    let patterns: Vec<_> = section.unlink.iter().map(|text| problems.value("unlink", text, str::parse)).collect();
    let patterns: Vec<Pattern> = patterns.into_iter().collect::<Option<_>>()?;
    let Some(id_name) = section.id.clone().or_else(|| obvious_id(&patterns)) else {
        return problems
            .add(span, "unlink: cannot tell which placeholder is the id; name it with `id`, such as id = \"ad\"");
    };
    let templates = section.unlink.iter().zip(patterns).map(|(text, pattern)| {
        problems.value("unlink", text, |text| {
            Template::new(pattern, &id_name).map_err(|error| format!("{text:?}: {error}"))
        })
    });
    Some(Offline {
        unlink: templates.flatten().collect(),
        channel: section.channel.clone(),
        online_channel: section.online_channel.clone(),
        stream: section.stream.clone(),
        id_name,
        dbs: section.dbs.clone(),
        grace,
        recheck,
    })
}

/// `<ad>`, unless the templates use another name and only that one.
fn obvious_id(patterns: &[Pattern]) -> Option<String> {
    let names: Vec<_> = patterns.iter().flat_map(Pattern::segments).collect();
    let name = if names.contains(&"ad") { "ad" } else { names.first().copied().unwrap_or("ad") };
    (name == "ad" || names.iter().all(|each| *each == name)).then(|| name.into())
}
