//! What a configuration was read from, in a form that tells what has changed since and holds no secret.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::path::{Path, PathBuf};

use toml::de::DeTable;

use super::reader::{Table, Value};

/// The tables that take effect without a restart.
const RELOADED: [&str; 5] = ["user", "permission", "policy", "virtual_topic", "composite"];
const SECRET_BYTES_MAX: u64 = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// `None` if there is none that can be read again.
    pub file: Option<PathBuf>,
    /// A hash for each dotted key, which covers the file that a `*_file` key names. Text that is no TOML has one.
    values: BTreeMap<String, u64>,
}

impl Source {
    /// As the file is now, valid or not.
    pub fn look(file: &Path) -> Self {
        Self::of(&fs::read_to_string(file).unwrap_or_default(), file)
    }

    pub(super) fn of(text: &str, file: &Path) -> Self {
        let mut source = Self { file: file.is_file().then(|| file.to_owned()), values: BTreeMap::new() };
        match DeTable::parse(text) {
            Ok(document) => {
                let root = Table::root(document.get_ref(), &|name| std::env::var(name).ok());
                root.entries().for_each(|(key, value)| source.add(key.to_owned(), &value));
            }
            Err(_) => source.mix(String::new(), text),
        }
        source
    }

    fn add(&mut self, key: String, value: &Value) {
        if let Ok(table) = value.table() {
            // Which of several tables a key is in counts too.
            self.mix(format!("{key}."), Vec::from_iter(table.entries().map(|(name, _)| name)));
            table.entries().for_each(|(name, value)| self.add(format!("{key}.{name}"), &value));
        } else if let Ok(items) = value.list() {
            items.iter().for_each(|item| self.add(key.clone(), item));
            self.mix(key, items.len());
        } else {
            let (text, mut contents) = (value.scalar().ok().flatten(), Vec::new());
            let named = self.file.as_ref().zip(text.as_ref()).filter(|_| key.ends_with("_file"));
            if let Some(path) = named.and_then(|(file, name)| Some(file.parent()?.join(name.trim())))
                && path.is_file()
            {
                File::open(path).and_then(|file| file.take(SECRET_BYTES_MAX).read_to_end(&mut contents)).ok();
            }
            self.mix(key, (text, contents));
        }
    }

    fn mix(&mut self, key: String, value: impl Hash) {
        let (hash, mut hasher) = (self.values.entry(key).or_default(), DefaultHasher::new());
        (*hash, value).hash(&mut hasher);
        *hash = hasher.finish();
    }

    /// Whether the file has this dotted key.
    pub fn sets(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    /// The keys that differ, and that only a restart applies.
    pub fn needing_restart<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let keys = self.values.keys().chain(other.values.keys()).map(String::as_str);
        keys.filter(|key| !key.ends_with('.') && !RELOADED.contains(&key.split('.').next().unwrap_or(key)))
            .filter(|&key| self.values.get(key) != other.values.get(key))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changed_values_count_and_only_some_need_a_restart() {
        let of = |text| Source::of(text, Path::new("absent"));
        let first = of("name = 'a'\nlisten.amqp = 1\n[[user]]\nname = 'ann'\ngroups = ['x']");
        assert_eq!(
            first,
            of("# Moved.\nuser = [{ groups = ['x'], name = 'ann' }]\nname = \"a\"\n[listen]\namqp = 1")
        );
        let second = of("listen = { amqp = 2, http = false }\nname = 'a'\n[[user]]\nname = 'bob'");
        assert_eq!(Vec::from_iter(first.needing_restart(&second)), ["listen.amqp", "listen.http"]);
        assert_ne!(of("user = [{ a = 1, b = 1 }, { a = 2 }]"), of("user = [{ a = 1 }, { a = 2, b = 1 }]"));
    }
}
