//! Answers Jolokia requests from a set of beans.

use serde_json::{Map, Value, json};

use super::Fault;
use super::beans::Bean;
use super::name::{DOMAIN, Pattern};
use super::request::{Attributes, Config, Operation, Request};

/// For all the requests of one bulk together.
pub(super) const VALUES_MAX: usize = 500_000;

pub(super) struct Reader<'a> {
    beans: &'a [Bean<'a>],
    values_left: usize,
}

impl<'a> Reader<'a> {
    pub fn new(beans: &'a [Bean<'a>]) -> Self {
        Self { beans, values_left: VALUES_MAX }
    }

    pub fn answer(&mut self, request: &Request) -> Result<Value, Fault> {
        self.spend(1)?;
        let Config { ignore_errors, canonical } = request.config;
        let value = match &request.operation {
            Operation::Version => {
                let info = json!({ "product": "FerryMQ", "version": env!("CARGO_PKG_VERSION") });
                json!({ "agent": "1.7.2", "protocol": "7.2", "info": info, "config": {} })
            }
            Operation::Search(pattern) => {
                let found = Vec::from_iter(self.matching(pattern).map(|bean| bean.name.written(canonical)));
                self.spend(found.len())?;
                found.into()
            }
            Operation::Read(pattern, names) if pattern.has_wildcards => {
                self.read_many(pattern, names.as_ref(), canonical)?
            }
            Operation::Read(pattern, names) => self.read_one(pattern, names.as_ref(), ignore_errors)?,
            Operation::List => return self.list(&request.path, canonical),
        };
        descend(value, &request.path)
    }

    fn matching<'p>(&self, pattern: &'p Pattern) -> impl Iterator<Item = &'a Bean<'a>> + use<'a, 'p> {
        self.beans.iter().filter(|bean| pattern.matches(&bean.name))
    }

    fn spend(&mut self, values: usize) -> Result<(), Fault> {
        self.values_left = self.values_left.saturating_sub(values);
        if self.values_left == 0 { Err(Fault::TooMuch) } else { Ok(()) }
    }

    fn read(&mut self, bean: &Bean, names: Option<&Attributes>) -> Result<Map<String, Value>, Fault> {
        let values = bean.read(|name| match names {
            None => true,
            Some(Attributes::One(wanted)) => wanted == name,
            Some(Attributes::Several(wanted)) => wanted.iter().any(|wanted| wanted == name),
        });
        self.spend(values.iter().map(|(_, value)| value.as_array().map_or(1, Vec::len)).sum())?;
        Ok(values.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }

    fn read_one(
        &mut self,
        name: &Pattern,
        names: Option<&Attributes>,
        lenient: bool,
    ) -> Result<Value, Fault> {
        let bean = self.matching(name).next().ok_or_else(|| Fault::NoBean(name.to_string()))?;
        let mut values = self.read(bean, names)?;
        match names {
            Some(Attributes::One(name)) => {
                return values.remove(name).ok_or_else(|| Fault::NoAttribute(name.clone()));
            }
            Some(Attributes::Several(names)) => {
                for name in names {
                    match Fault::NoAttribute(name.clone()) {
                        _ if values.contains_key(name) => {}
                        fault if lenient => {
                            drop(values.insert(name.clone(), format!("ERROR: {fault}").into()))
                        }
                        fault => return Err(fault),
                    }
                }
            }
            None => {}
        }
        Ok(values.into())
    }

    /// A bean gives those of the attributes that it has.
    fn read_many(
        &mut self,
        pattern: &Pattern,
        names: Option<&Attributes>,
        canonical: bool,
    ) -> Result<Value, Fault> {
        let (mut found, mut matched) = (Map::new(), false);
        for bean in self.matching(pattern) {
            matched = true;
            let values = self.read(bean, names)?;
            found.extend((!values.is_empty()).then(|| (bean.name.written(canonical), values.into())));
        }
        match (matched, found.is_empty()) {
            (false, _) => Err(Fault::NoBean(pattern.to_string())),
            (true, true) => {
                Err(Fault::Invalid(format!("no MBean that matches {pattern} has such an attribute")))
            }
            (true, false) => Ok(found.into()),
        }
    }

    fn list(&mut self, path: &[String], canonical: bool) -> Result<Value, Fault> {
        let mut path = path.to_vec();
        let only = path.get(1).map(|list| Pattern::parse(&format!("{DOMAIN}:{list}"))).transpose()?;
        let mut described = Map::new();
        for bean in self.beans.iter().filter(|bean| only.as_ref().is_none_or(|only| only.matches(&bean.name)))
        {
            let describe = |(name, value)| {
                let kind = match value {
                    Value::Bool(_) => "boolean",
                    Value::Number(_) => "long",
                    Value::Array(_) => "[Ljavax.management.ObjectName;",
                    _ => "java.lang.String",
                };
                (name, json!({ "type": kind, "rw": false, "desc": "" }))
            };
            let attributes = Map::from_iter(self.read(bean, None)?.into_iter().map(describe));
            self.spend(3 * attributes.len())?;
            described.insert(bean.name.properties(canonical), json!({ "attr": attributes, "desc": "" }));
            if only.is_some() {
                path[1] = bean.name.properties(canonical);
            }
        }
        descend(json!({ DOMAIN: described }), &path)
    }
}

/// `*` keeps a level, with those of its parts that have the rest of the path.
fn descend(value: Value, path: &[String]) -> Result<Value, Fault> {
    let Some((step, rest)) = path.split_first() else { return Ok(value) };
    let part = match value {
        Value::Object(parts) if step == "*" => {
            let kept = parts.into_iter().filter_map(|(key, part)| Some((key, descend(part, rest).ok()?)));
            return Ok(Map::from_iter(kept).into());
        }
        Value::Array(parts) if step == "*" => {
            return Ok(parts.into_iter().filter_map(|part| descend(part, rest).ok()).collect());
        }
        Value::Object(mut parts) => parts.remove(step),
        Value::Array(parts) => step.parse().ok().and_then(|index| parts.into_iter().nth(index)),
        _ => None,
    };
    descend(part.ok_or_else(|| Fault::NoAttribute(step.clone()))?, rest)
}
