//! The module's settings: its arguments, and `lapse.NAME` in CONFIG.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::host::SettingSpec;

/// The letters of `notify-subkey-events`, in the order in which their channels are served.
const SUBKEY_LETTERS: [char; 4] = ['S', 'T', 'I', 'V'];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub active_expire: bool,
    pub slice: Duration,
    pub busy_percent: u32,
    /// One flag for each of [`SUBKEY_LETTERS`].
    pub subkey_channels: [bool; 4],
    pub set_lazyfree: bool,
    pub replicas_have_module: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            active_expire: true,
            slice: Duration::from_millis(1),
            busy_percent: 25,
            subkey_channels: [false; 4],
            set_lazyfree: true,
            replicas_have_module: false,
        }
    }
}

impl Settings {
    pub fn from_args(args: &[impl AsRef<[u8]>]) -> Result<Self, String> {
        let text = |arg: &dyn AsRef<[u8]>| String::from_utf8_lossy(arg.as_ref()).into_owned();
        args.chunks(2).try_fold(Self::default(), |settings, pair| {
            let name = text(&pair[0]).to_ascii_lowercase();
            let value = pair.get(1).ok_or_else(|| format!("The module argument {name:?} has no value"))?;
            settings.with(&name, &text(value)).map_err(|cause| format!("Bad module argument {name:?}: {cause}"))
        })
    }

    pub fn with(mut self, name: &str, value: &str) -> Result<Self, String> {
        match name {
            "active-expire" => self.active_expire = switch(value)?,
            "expire-slice-us" => self.slice = Duration::from_micros(number(value, 50..=100_000)?.into()),
            "expire-busy-percent" => self.busy_percent = number(value, 1..=90)?,
            "notify-subkey-events" => self.subkey_channels = letters(value)?,
            "set-lazyfree" => self.set_lazyfree = switch(value)?,
            "replicas-have-module" => self.replicas_have_module = switch(value)?,
            _ => {
                let names: Vec<_> = self.specs().iter().map(|spec| spec.name).collect();
                return Err(format!("the settings are {}", names.join(", ")));
            }
        }
        Ok(self)
    }

    pub fn specs(self) -> Vec<SettingSpec> {
        let switch = |on| if on { "yes" } else { "no" }.to_owned();
        let letters = SUBKEY_LETTERS.iter().zip(self.subkey_channels).filter_map(|(letter, on)| on.then_some(letter));
        let spec = |name, value, mutable| SettingSpec { name, value, mutable };
        vec![
            spec("active-expire", switch(self.active_expire), true),
            spec("expire-slice-us", self.slice.as_micros().to_string(), true),
            spec("expire-busy-percent", self.busy_percent.to_string(), true),
            spec("notify-subkey-events", letters.collect(), true),
            spec("set-lazyfree", switch(self.set_lazyfree), false),
            spec("replicas-have-module", switch(self.replicas_have_module), false),
        ]
    }

    pub fn publishes_subkeys(self) -> bool {
        self.subkey_channels.contains(&true)
    }
}

fn switch(value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "yes" => Ok(true),
        "no" => Ok(false),
        _ => Err("it must be yes or no".into()),
    }
}

fn number(value: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    let number = value.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("it must be a whole number from {} to {}", range.start(), range.end()))
}

fn letters(value: &str) -> Result<[bool; 4], String> {
    if value.chars().all(|letter| SUBKEY_LETTERS.contains(&letter)) {
        Ok(SUBKEY_LETTERS.map(|letter| value.contains(letter)))
    } else {
        Err("it must be empty or made of the letters S, T, I and V".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_shown_reads_back_the_same() {
        let args = ["Active-Expire", "NO", "expire-slice-us", "250", "notify-subkey-events", "VS"];
        let settings = Settings::from_args(&args).unwrap();
        assert_ne!(settings, Settings::default());
        let shown: Vec<_> = settings.specs().into_iter().flat_map(|spec| [spec.name.into(), spec.value]).collect();
        assert_eq!(Settings::from_args(&shown), Ok(settings));
    }

    #[test]
    fn a_bad_argument_is_named_with_its_cause() {
        for (args, cause) in [
            (&["slice", "1"][..], "\"slice\": the settings are active-expire, "),
            (&["active-expire"], "\"active-expire\" has no value"),
            (&["active-expire", "on"], "yes or no"),
            (&["expire-busy-percent", "100"], "from 1 to 90"),
            (&["notify-subkey-events", "Sh"], "S, T, I and V"),
        ] {
            let error = Settings::from_args(args).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
