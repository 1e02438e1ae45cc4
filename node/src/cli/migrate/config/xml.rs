//! Classic's Spring XML, as a tree that remembers what has been taken from it and collects the findings.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use ferrymq_core::{Destination, DestinationKind};
use roxmltree::{Document, Node, NodeId};

use super::properties::{self, Placeholders};

/// In a name, these make it and all below it a matter of security.
const SECURITY_WORDS: [&str; 20] = [
    "auth",
    "jaas",
    "ldap",
    "shiro",
    "secur",
    "ssl",
    "password",
    "keystore",
    "truststore",
    "cipher",
    "enabledprotocols",
    "verifyhost",
    "jmsxuser",
    "anonymous",
    "principal",
    "encrypt",
    "jasypt",
    "jetty",
    "managementcontext",
    "credential",
];

pub fn is_about_security(text: &str) -> bool {
    let text = text.to_lowercase();
    SECURITY_WORDS.iter().any(|word| text.contains(word))
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    line: usize,
    pub is_security: bool,
    text: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}{}", self.line, if self.is_security { "SECURITY: " } else { "" }, self.text)
    }
}

pub struct Tree<'a> {
    document: &'a Document<'a>,
    /// Where each line after the first begins.
    line_starts: Vec<usize>,
    /// Of the file.
    pub folder: PathBuf,
    placeholders: RefCell<Placeholders>,
    /// An element with the empty name, and each of its attributes.
    taken: RefCell<HashSet<(NodeId, String)>>,
    findings: RefCell<BTreeSet<Finding>>,
}

impl<'a> Tree<'a> {
    pub fn new(document: &'a Document<'a>, file: &Path, defined: &[(String, String)]) -> Self {
        let folder = file.parent().unwrap_or(file).to_owned();
        let tree = Self {
            document,
            line_starts: document.input_text().match_indices('\n').map(|(at, _)| at + 1).collect(),
            placeholders: Placeholders::new(&folder, defined).into(),
            folder,
            taken: RefCell::default(),
            findings: RefCell::default(),
        };
        tree.load_properties();
        tree
    }

    pub fn root(&self) -> Element<'_> {
        Element { tree: self, node: self.document.root_element() }
    }

    pub fn broker(&self) -> Option<Element<'_>> {
        self.root().all_below().find(|element| element.name() == "broker").map(Element::take)
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.findings.borrow().iter().cloned().collect()
    }

    /// A file that the XML names, or else one of that name beside it: it may have been copied from its server.
    pub fn locate(&self, location: &str) -> PathBuf {
        let path = Path::new(location.trim().trim_start_matches("file:").trim_start_matches("classpath:"));
        let beside = self.folder.join(path.file_name().unwrap_or_default());
        Some(self.folder.join(path)).filter(|it| it.is_file()).unwrap_or(beside)
    }

    fn load_properties(&self) {
        let is_configurer = |element: &Element| {
            element.name() == "property-placeholder"
                || element
                    .node
                    .attribute("class")
                    .is_some_and(|class| class.ends_with("PlaceholderConfigurer"))
        };
        for configurer in self.root().all_below().filter(is_configurer) {
            configurer.take_all();
            let mut locations = Vec::from_iter(configurer.text("location"));
            for property in configurer.all_below().filter(|it| it.name() == "property") {
                let inner = || property.all_below();
                match property.node.attribute("name") {
                    Some("location" | "locations") => {
                        locations.extend(property.text("value"));
                        locations
                            .extend(inner().filter(|it| it.name() == "value").filter_map(Element::content));
                    }
                    Some("properties") => {
                        let pairs = inner()
                            .filter_map(|it| Some((it.text("key")?, it.node.text()?.trim().to_owned())));
                        let lines = inner().filter(|it| it.name() == "value").filter_map(|it| it.node.text());
                        let pairs = Vec::from_iter(pairs.chain(lines.flat_map(properties::parse)));
                        self.placeholders.borrow_mut().filed.extend(pairs);
                    }
                    _ => {}
                }
            }
            for path in locations.iter().flat_map(|list| list.split(',')).map(|one| self.locate(one)) {
                match properties::read(&path) {
                    Ok(pairs) => self.placeholders.borrow_mut().filed.extend(pairs),
                    Err(why) => configurer.report(why),
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub tree: &'a Tree<'a>,
    pub node: Node<'a, 'a>,
}

impl<'a> Element<'a> {
    /// Without any namespace.
    pub fn name(self) -> &'a str {
        self.node.tag_name().name()
    }

    pub fn line(self) -> usize {
        self.line_at(self.node.range().start)
    }

    fn line_at(self, offset: usize) -> usize {
        1 + self.tree.line_starts.partition_point(|&start| start <= offset)
    }

    /// Does not take them.
    pub fn children(self) -> impl Iterator<Item = Self> {
        self.node.children().filter(Node::is_element).map(move |node| Self { node, ..self })
    }

    /// Itself too. Does not take them.
    pub fn all_below(self) -> impl Iterator<Item = Self> {
        self.node.descendants().filter(Node::is_element).map(move |node| Self { node, ..self })
    }

    /// Takes the elements at the end of a path of names.
    pub fn at(self, path: &str) -> Vec<Self> {
        path.split('/').fold(vec![self], |found, name| {
            found
                .into_iter()
                .flat_map(Self::children)
                .filter(|it| it.name() == name)
                .map(Self::take)
                .collect()
        })
    }

    /// Marks the element as understood, and so those around it. Its attributes and children are still to be taken.
    pub fn take(self) -> Self {
        self.tree.taken.borrow_mut().extend(self.node.ancestors().map(|node| (node.id(), String::new())));
        self
    }

    pub fn take_all(self) {
        for element in self.all_below() {
            for attribute in element.take().node.attributes() {
                element.raw(attribute.name());
            }
        }
    }

    /// The empty name stands for the element itself.
    pub fn is_taken(self, attribute: &str) -> bool {
        self.tree.taken.borrow().contains(&(self.node.id(), attribute.to_owned()))
    }

    /// Takes an attribute as it is written.
    pub fn raw(self, attribute: &str) -> Option<&'a str> {
        self.tree.taken.borrow_mut().insert((self.node.id(), attribute.to_owned()));
        self.node.attribute(attribute)
    }

    /// Takes an attribute, with its placeholders filled in. One that cannot be is reported, and counts as absent.
    pub fn text(self, attribute: &str) -> Option<String> {
        self.fill(attribute, self.raw(attribute)?)
    }

    fn content(self) -> Option<String> {
        self.fill("value", self.node.text()?)
    }

    fn fill(self, attribute: &str, text: &str) -> Option<String> {
        let filled = self.tree.placeholders.borrow().fill(text);
        filled.map_err(|why| self.report_on(attribute, format!("is not carried over: {why}"))).ok()
    }

    /// Takes an attribute, and reports it if it is not `what` it should be.
    pub fn parsed<T>(self, attribute: &str, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let parsed = parse(self.text(attribute)?.trim());
        if parsed.is_none() {
            self.report_on(attribute, format!("is not carried over: it is not {what}"));
        }
        parsed
    }

    pub fn flag(self, attribute: &str) -> Option<bool> {
        self.parsed(attribute, "true or false", |text| match text.to_lowercase().as_str() {
            "true" | "on" | "yes" | "1" => Some(true),
            "false" | "off" | "no" | "0" => Some(false),
            _ => None,
        })
    }

    pub fn number(self, attribute: &str) -> Option<i64> {
        self.parsed(attribute, "a whole number", |text| text.parse().ok())
    }

    /// Takes the attributes `queue` and `topic`, each of which may name several.
    pub fn subjects(self) -> Vec<Destination> {
        let named = [("queue", DestinationKind::Queue), ("topic", DestinationKind::Topic)];
        named.into_iter().flat_map(|(attribute, kind)| self.destinations(attribute, kind)).collect()
    }

    /// Takes a `<queue>` or a `<topic>`.
    pub fn as_destinations(self) -> Vec<Destination> {
        let kind = match self.name() {
            "queue" => DestinationKind::Queue,
            "topic" => DestinationKind::Topic,
            _ => return Vec::new(),
        };
        // Beside a physical name, the other one only names the bean.
        let has_physical_name = self.take().raw("name").is_none() || self.raw("physicalName").is_some();
        self.destinations(if has_physical_name { "physicalName" } else { "name" }, kind)
    }

    fn destinations(self, attribute: &str, kind: DestinationKind) -> Vec<Destination> {
        let parts = |text: &str| Destination::parse(text, kind).parts().ok().filter(|_| !text.contains('?'));
        self.parsed(attribute, "a destination without options", parts).unwrap_or_default()
    }

    pub fn report(self, text: impl Into<String>) {
        self.add_finding(self.line(), self.is_within_security(), text.into());
    }

    pub fn report_security(self, text: impl Into<String>) {
        self.add_finding(self.line(), true, text.into());
    }

    /// `text` goes on from the attribute's name. No finding repeats a value, which may be a secret.
    pub fn report_on(self, attribute: &str, text: impl fmt::Display) {
        let found = self.node.attributes().find(|it| it.name() == attribute);
        let line = found.map_or(self.line(), |it| self.line_at(it.range().start));
        let is_security =
            self.is_within_security() || is_about_security(attribute) || attribute.starts_with("plugins");
        self.add_finding(line, is_security, format!("{attribute} of <{}> {text}", self.name()));
    }

    fn is_within_security(self) -> bool {
        self.node.ancestors().filter(Node::is_element).any(|node| {
            let telling = ["class", "resource"].into_iter().filter_map(|attribute| node.attribute(attribute));
            let property = node.attribute("name").filter(|_| node.tag_name().name() == "property");
            telling.chain(property).chain([node.tag_name().name()]).any(is_about_security)
        })
    }

    fn add_finding(self, line: usize, is_security: bool, text: String) {
        self.tree.findings.borrow_mut().insert(Finding { line, is_security, text });
    }
}
