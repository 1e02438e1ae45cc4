//! `[[permission]]`: which groups may read, write and administer what.

use ferrymq_core::DestinationKind;
use ferrymq_core::access::{Permission, Resource};

use super::messaging::pattern;
use super::reader::{Result, Table, Value};

pub(super) fn read(mut table: Table) -> Result<Permission> {
    let name = |kind| move |value: &Value| Ok(pattern(value, kind)?.name.to_string());
    let subjects = [
        table.read("queue", name(DestinationKind::Queue))?.map(|name| (Resource::Queue, name)),
        table.read("topic", name(DestinationKind::Topic))?.map(|name| (Resource::Topic, name)),
        table.read("exchange", name(DestinationKind::Topic))?.map(|name| (Resource::Exchange, name)),
    ];
    let rights = [table.read("read", groups)?, table.read("write", groups)?, table.read("admin", groups)?];
    table.refuse_unknown()?;
    let mut subjects = subjects.into_iter().flatten();
    let missing =
        || table.problem("say what it is for: queue = \"NAME\", topic = \"NAME\" or exchange = \"NAME\"");
    let (resource, pattern) = subjects.next().ok_or_else(missing)?;
    if subjects.next().is_some() {
        return Err(
            table.blame(&["exchange", "topic"], "is the second subject here; write one table for each")
        );
    }
    if rights.iter().all(Option::is_none) {
        return Err(table.problem("grants nothing; give it read, write or admin, each a list of groups"));
    }
    let [read, write, admin] = rights.map(Option::unwrap_or_default);
    Ok(Permission { resource, pattern, read, write, admin })
}

pub(super) fn groups(value: &Value) -> Result<Vec<String>> {
    let group = |item: &Value| match item.text()? {
        name if name.contains(',') => Err(item.problem("give each group its own quotes: [\"a\", \"b\"]")),
        name => Ok(name),
    };
    value.list()?.iter().map(group).collect()
}

#[cfg(test)]
mod tests {
    use super::super::tests::{assert_refused, valid};

    #[test]
    fn a_permission_has_one_subject_some_groups_and_users_to_apply_to() {
        let file = |lines| format!("[[user]]\nname = 'app'\npassword = 'p'\n[[permission]]\n{lines}");
        assert!(valid(&file("queue = 'a.>'\nread = ['of no user yet']")).broker.access.has_permissions());
        for (lines, key, remedy) in [
            ("queue = 'a'\nread = ['a']\ntopic = 'a'", "permission.topic", "one table for each"),
            ("read = ['a']\nqueue = 'orders*'", "permission.queue", "stands alone"),
            ("queue = 'a'\nread = 'a'", "permission.read", "square brackets"),
            ("queue = 'a'\nread = ['a,b']", "permission.read", "its own quotes"),
            ("queue = 'a'\nwirte = ['a']", "permission.wirte", "did you mean write?"),
        ] {
            assert_refused(&file(lines), key, remedy);
        }
        assert_refused("permission = [{ read = ['a'] }]", "permission", "say what it is for");
        assert_refused("permission = [{ queue = 'a' }]", "permission", "grants nothing");
        assert_refused("permission = [{ queue = 'a', read = ['a'] }]", "permission", "add a [[user]]");
    }
}
