//! The supported servers, and where their programs are.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

/// A server release. Redis releases compare by age, and Valkey 9.1 comes after them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flavor {
    Redis62,
    Redis70,
    Redis72,
    Redis74,
    Redis88,
    Valkey91,
}

/// What the `redis-server` on PATH is.
static ON_PATH: LazyLock<Option<Flavor>> = LazyLock::new(|| {
    let banner = String::from_utf8(Command::new("redis-server").arg("--version").output().ok()?.stdout).ok()?;
    Flavor::ALL.into_iter().find(|flavor| banner.contains(&format!("v={}.", flavor.product_and_version().1)))
});

impl Flavor {
    pub const ALL: [Self; 6] =
        [Self::Redis62, Self::Redis70, Self::Redis72, Self::Redis74, Self::Redis88, Self::Valkey91];

    /// The server that `LAPSE_SERVER` names, or else the one on PATH.
    pub fn under_test() -> Self {
        let Ok(name) = env::var("LAPSE_SERVER") else {
            return ON_PATH.expect("no supported redis-server on PATH: run scripts/servers and set LAPSE_SERVER");
        };
        Self::ALL.into_iter().find(|flavor| flavor.name() == name).expect("LAPSE_SERVER names no supported server")
    }

    pub fn name(self) -> &'static str {
        ["redis-6.2", "redis-7.0", "redis-7.2", "redis-7.4", "redis-8.8", "valkey-9.1"][self as usize]
    }

    pub fn has_native_field_ttls(self) -> bool {
        self >= Self::Redis74
    }

    /// For a test that needs this particular server: false means skip, which CI does not allow.
    pub fn is_installed(self) -> bool {
        let installed = self.find("server").is_some();
        if !installed {
            assert!(env::var_os("CI").is_none(), "{} is missing: run scripts/servers", self.name());
            eprintln!("skipped: {} is missing; scripts/servers fetches it", self.name());
        }
        installed
    }

    /// One of the release's programs: `server`, `cli`, `benchmark`, `check-rdb`, ...
    pub fn program(self, suffix: &str) -> PathBuf {
        self.find(suffix).unwrap_or_else(|| panic!("{} is missing: run scripts/servers", self.name()))
    }

    fn find(self, suffix: &str) -> Option<PathBuf> {
        let program = format!("{}-{suffix}", self.product_and_version().0);
        let cache =
            env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")))?;
        let fetched = cache.join("lapse/servers").join(self.name()).join("bin").join(&program);
        if fetched.exists() { Some(fetched) } else { (*ON_PATH == Some(self)).then(|| program.into()) }
    }

    fn product_and_version(self) -> (&'static str, &'static str) {
        self.name().split_once('-').unwrap()
    }
}
