//! The ways to give a loader its settings: a TOML file, a builder, or names and values.

mod builder;
mod file;
mod keys;
mod nulls;
mod overrides;
mod spelling;
mod table;
mod value;

use std::ops::{Deref, DerefMut};
use std::path::Path;

pub use builder::ConfigBuilder;
pub use keys::Key;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use toml::Value;
pub use value::{parse_bytes, parse_whole_number};

use crate::{Error, Inputs, Result, Settings};

/// The settings of a loader. It dereferences to [`Settings`], whose fields can be read and set.
///
/// Through serde it takes the keys of the file, so it can be a section of a trainer's own config. Paths
/// are then relative to the working directory, and a key whose value is `null` is unset.
///
/// It serializes as the keys that are set, with any URL whole, secrets and all. That fails if it has tokens in memory or a
/// [`Shard`](crate::Shard) of your own.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Config(Settings);

impl Config {
    /// One source at `path`, with every other setting at its default.
    pub fn new(path: impl Into<Inputs>) -> Self {
        Self::builder().path(path).build()
    }

    /// Starts from the defaults, with no source.
    pub fn builder() -> ConfigBuilder {
        ConfigBuilder::default()
    }

    /// Reads a TOML file. Paths in it are relative to the file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref()).map(Self)
    }

    /// Every key that [`set`](Self::set) takes.
    pub fn keys() -> impl Iterator<Item = Key> {
        keys::all()
    }

    /// Overrides one key, as a command-line flag does: lists are comma-separated, a source's key applies
    /// to every source, and paths are relative to the working directory.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let is_list = keys::find(key).is_some_and(|key| key.is_list);
        let value = if is_list { overrides::split_list(value) } else { Value::from(value) };
        overrides::apply(&mut self.0, key, &value)
    }

    /// For a front end that sets everything through keys. It then follows that `rank` is unset unless one named it.
    #[doc(hidden)]
    pub fn assume_set_by_keys(&mut self) {
        self.is_rank_given.get_or_insert(false);
    }

    /// Overrides several keys from any serde map, each as [`set`](Self::set) does. If the map has
    /// `source`, `phase` or `skip`, that list is replaced first.
    pub fn update<'de>(&mut self, overrides: impl Deserializer<'de>) -> Result<()> {
        let mut table = nulls::table_without_nulls(overrides)
            .map_err(|cause| Error::Setting { setting: "the settings".into(), problem: cause.to_string() })?;
        table::take_tables(&mut self.0, &mut table, None)?;
        table.iter().try_for_each(|(key, value)| overrides::apply(&mut self.0, key, value))
    }
}

impl AsRef<Settings> for Config {
    fn as_ref(&self) -> &Settings {
        &self.0
    }
}

impl Deref for Config {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.0
    }
}

impl DerefMut for Config {
    fn deref_mut(&mut self) -> &mut Settings {
        &mut self.0
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        table::to_settings(nulls::table_without_nulls(deserializer)?, None)
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}

impl Serialize for Config {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        table::from_settings(&self.0).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}
