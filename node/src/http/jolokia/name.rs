//! JMX object names, and the patterns that match them.

use std::collections::BTreeMap;
use std::fmt;

use wildmatch::WildMatch;

use super::Fault;

pub(super) const DOMAIN: &str = "org.apache.activemq";

/// A broker's or a destination's name as Classic puts it in an object name.
pub(super) fn encode(name: &str) -> String {
    name.replace([':', ',', '\'', '"'], "_").replace('?', "&qe;").replace('=', "&amp;").replace('*', "&ast;")
}

/// The properties of a name in [`DOMAIN`], in the order that Classic gives them.
pub(super) struct Name(pub Vec<(&'static str, String)>);

impl Name {
    /// The canonical order is that of the keys.
    pub fn properties(&self, canonical: bool) -> String {
        let mut properties = Vec::from_iter(&self.0);
        if canonical {
            properties.sort_unstable();
        }
        Vec::from_iter(properties.into_iter().map(|(key, value)| format!("{key}={value}"))).join(",")
    }

    pub fn written(&self, canonical: bool) -> String {
        format!("{DOMAIN}:{}", self.properties(canonical))
    }
}

/// A name as a request gives it, which may have wildcards.
pub(super) struct Pattern {
    domain: WildMatch,
    properties: BTreeMap<String, WildMatch>,
    /// A name may have further properties.
    open: bool,
    pub has_wildcards: bool,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let malformed =
            || Fault::Invalid(format!("{text:?} is not an object name; write DOMAIN:KEY=VALUE,KEY=VALUE"));
        let (domain, list) = text.split_once(':').ok_or_else(malformed)?;
        let (mut properties, mut open) = (BTreeMap::new(), false);
        for property in list.split(',') {
            let repeated = match property.split_once('=') {
                Some((key, value)) if !key.is_empty() && !value.contains(['=', ':']) => {
                    properties.insert(key.to_owned(), WildMatch::new(value)).is_some()
                }
                None if property == "*" => std::mem::replace(&mut open, true),
                _ => return Err(malformed()),
            };
            if repeated {
                return Err(malformed());
            }
        }
        Ok(Self {
            domain: WildMatch::new(domain),
            properties,
            open,
            has_wildcards: text.contains(['*', '?']),
        })
    }

    pub fn matches(&self, Name(properties): &Name) -> bool {
        let has = |(key, wanted): (&String, &WildMatch)| {
            properties.iter().any(|(own, value)| own == key && wanted.matches(value))
        };
        (self.open || self.properties.len() == properties.len())
            && self.properties.iter().all(has)
            && self.domain.matches(DOMAIN)
    }

    /// The one queue that it names, if it names nothing else.
    pub fn queue(&self) -> Option<String> {
        let is_queue = !self.has_wildcards && self.properties.get("destinationType")?.matches("Queue");
        Some(self.properties.get("destinationName").filter(|_| is_queue)?.to_string())
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let properties = self.properties.iter().map(|(key, value)| format!("{key}={value}"));
        let properties = Vec::from_iter(properties.chain(self.open.then(|| "*".to_owned())));
        write!(f, "{}:{}", self.domain, properties.join(","))
    }
}
