//! Users and permissions. What cannot be carried over leaves a door locked.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_broker::Password;
use ferrymq_core::Destination;

use super::destinations::about;
use super::draft::{Draft, Table};
use super::properties;
use super::xml::Element;

/// Well formed, and the hash of no known password.
const LOCKED: &str =
    "$argon2id$v=19$m=19456,t=2,p=1$bG9ja2VkbG9ja2Vk$AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
/// A user who cannot log in and is in no group.
pub const NOBODY: &str = "nobody";
/// A permission is valid only beside a user.
const SOME_USER: &str = "user = [{ name = 'u', password = 'p' }]";
/// These neither check a login nor refuse anything.
const HARMLESS_PLUGINS: [&str; 11] = [
    "connectionDotFilePlugin",
    "destinationDotFilePlugin",
    "destinationPathSeparatorPlugin",
    "discardingDLQBrokerPlugin",
    "forcePersistencyModeBrokerPlugin",
    "loggingBrokerPlugin",
    "redeliveryPlugin",
    "runtimeConfigurationPlugin",
    "statisticsBrokerPlugin",
    "timeStampingBrokerPlugin",
    "traceBrokerPathPlugin",
];

struct User<'a> {
    from: Element<'a>,
    /// `None` if it is not known.
    password: Option<String>,
    groups: BTreeSet<String>,
}

type Users<'a> = BTreeMap<String, User<'a>>;

/// Returns whether clients must log in.
pub fn convert(broker: Element, draft: &mut Draft) -> bool {
    let (mut sources, mut authorizers) = (Vec::new(), Vec::new());
    let is_plugins = |it: &Element| it.name() == "property" && it.node.attribute("name") == Some("plugins");
    let mut is_guarded = broker.node.attributes().any(|it| it.name().starts_with("plugins"))
        || broker.children().any(|it| is_plugins(&it));
    for include in broker.at("include") {
        include.take_all();
        include
            .report_security("<include> is not followed, and may hold plugins; paste the file in its place");
        is_guarded = true;
    }
    for plugin in broker.at("plugins").into_iter().flat_map(Element::children) {
        match plugin.name() {
            name if HARMLESS_PLUGINS.contains(&name) => continue,
            "simpleAuthenticationPlugin" => sources.push(simple_users(plugin.take())),
            "jaasAuthenticationPlugin" | "jaasDualAuthenticationPlugin" => {
                sources.push(jaas_users(plugin.take()))
            }
            "authorizationPlugin" => authorizers.push(plugin.take()),
            name => {
                plugin.take_all();
                plugin.report_security(format!(
                    "the plugin <{name}> is not carried over; give whoever it let in a [[user]], and what it allowed a \
                     [[permission]]"
                ));
            }
        }
        is_guarded = true;
    }
    if sources.len() > 1 {
        broker.report_security(
            "there are several authentication plugins, and only the last one's users are carried over",
        );
    }
    let mut has_users = false;
    for (name, user) in sources.pop().unwrap_or_default() {
        has_users |= add_user(name, user, draft);
    }
    if is_guarded && !has_users {
        broker.report_security(
            "no user is carried over, so nobody can log in; replace the [[user]] \"nobody\"",
        );
        add_nobody(draft);
    }
    if let Some(&first) = authorizers.first() {
        first.report("another broker can now dial in as a bridge only as a user with bridge = true");
        // Each would have to agree, where permissions add up.
        if authorizers.len() > 1 || !permissions(first, draft) {
            first.report_security(
                "no permission is carried over, so everything is refused; write [[permission]] tables",
            );
            draft
                .lists
                .push(about("[permission]", &Destination::queue(">")).with("read", Vec::<String>::new()));
        }
    }
    is_guarded
}

pub fn add_nobody(draft: &mut Draft) {
    if draft.user(NOBODY).is_none() {
        draft.lists.push(Table::new("[user]").with("name", NOBODY).with("password_hash", LOCKED));
    }
}

fn names(list: &str) -> BTreeSet<String> {
    list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

fn add_user(name: String, User { from, password, groups }: User, draft: &mut Draft) -> bool {
    let password = password.filter(|it| !it.is_empty() && !it.starts_with("ENC("));
    if password.is_none() {
        from.report_security(format!(
            "user {name:?} cannot log in: its password is encrypted, empty or unknown; give it a password_hash"
        ));
    }
    let hash = password.map_or(LOCKED.to_owned(), |password| Password(password).hash());
    let table = Table::new("[user]").with("name", name).with("password_hash", hash);
    draft.add(from, table.with("groups", Vec::from_iter(groups)), "")
}

fn simple_users(plugin: Element<'_>) -> Users<'_> {
    if plugin.flag("anonymousAccessAllowed") == Some(true) {
        plugin.report_on("anonymousAccessAllowed", "is not carried over: every client must log in");
    }
    let mut users = Users::new();
    for from in plugin.at("users/authenticationUser") {
        let (password, groups) = (from.text("password"), names(&from.text("groups").unwrap_or_default()));
        match from.text("username") {
            Some(name) => drop(users.insert(name.trim().to_owned(), User { from, password, groups })),
            None => from.report("a user without a name is not carried over"),
        }
    }
    users
}

fn jaas_users(plugin: Element<'_>) -> Users<'_> {
    if plugin.name() == "jaasDualAuthenticationPlugin" {
        plugin.report("logins by certificate are not carried over; give those users certificate = true");
    }
    let realm = plugin.text("configuration").unwrap_or("activemq-domain".to_owned());
    realm_users(plugin, &realm).unwrap_or_else(|why| {
        plugin.report(format!("the users of the realm {realm:?} are not carried over: {why}"));
        Users::new()
    })
}

fn realm_users<'a>(plugin: Element<'a>, realm: &str) -> Result<Users<'a>, String> {
    let path = plugin.tree.folder.join("login.config");
    let text = super::read_lines(&path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
    let words = jaas_words(text.trim_start_matches('\u{feff}'));
    let start =
        words.windows(2).position(|pair| pair == [realm, "{"]).ok_or("login.config does not have it")?;
    let body = words[start + 2..].split(|word| *word == "}").next().unwrap_or_default();
    let mut users = Users::new();
    for module in body.split(|word| *word == ";") {
        let [class, control, options @ ..] = module else { continue };
        if *class != "org.apache.activemq.jaas.PropertiesLoginModule" {
            let why = format!("login.config has {class}, which FerryMQ lacks");
            // Without its consent, a password from the files was not enough.
            if ["required", "requisite"].contains(&control.to_lowercase().as_str()) {
                return Err(why);
            }
            plugin.report(format!("{why}; whoever it let in needs a [[user]]"));
            continue;
        }
        let option =
            |name: &str| options.chunks(3).find(|it| it[0] == name).and_then(|it| it.get(2).copied());
        let file = |kind: &str| {
            let name = option(&format!("org.apache.activemq.jaas.properties.{kind}")).unwrap_or(kind);
            let name = option("baseDir").map_or(name.to_owned(), |folder| format!("{folder}/{name}"));
            properties::read(&plugin.tree.locate(&name))
        };
        let members: BTreeMap<_, _> =
            file("group")?.into_iter().map(|(group, list)| (group, names(&list))).collect();
        let passwords = BTreeMap::from_iter(file("user")?);
        for stranger in members.values().flatten().filter(|name| !passwords.contains_key(*name)) {
            plugin.report(format!("{stranger:?} is in a group, and is no user"));
        }
        for (name, password) in passwords {
            let groups = members
                .iter()
                .filter(|(_, all)| all.contains(&name))
                .map(|(group, _)| group.clone())
                .collect();
            users.entry(name).or_insert(User { from: plugin, password: Some(password), groups });
        }
    }
    Ok(users)
}

/// The words, quoted strings and signs of a `login.config`, without its comments.
fn jaas_words(mut rest: &str) -> Vec<&str> {
    let mut words = Vec::new();
    loop {
        rest = rest.trim_start();
        let enclosed = [("//", "\n"), ("/*", "*/"), ("\"", "\"")].into_iter().find_map(|(open, close)| {
            let inner = rest.strip_prefix(open)?;
            Some((open, inner.split_once(close).unwrap_or((inner, ""))))
        });
        let (word, after) = match enclosed {
            Some(("\"", (quoted, after))) => (Some(quoted), after),
            Some((_, (_, after))) => (None, after),
            None if rest.is_empty() => return words,
            None => {
                let end = rest.find(|c: char| c.is_whitespace() || "{};=".contains(c)).unwrap_or(rest.len());
                let (word, after) = rest.split_at(end.max(1));
                (Some(word), after)
            }
        };
        words.extend(word);
        rest = after;
    }
}

/// Returns whether any is carried over.
fn permissions(plugin: Element, draft: &mut Draft) -> bool {
    let mut any = false;
    for entry in plugin.at("map/authorizationMap/authorizationEntries/authorizationEntry") {
        let rights =
            ["read", "write", "admin"].map(|right| (right, entry.text(right).map(|list| names(&list))));
        let subjects = entry.subjects();
        if subjects.is_empty() {
            entry.report("<authorizationEntry> is not carried over: it names no queue or topic");
        }
        for subject in subjects {
            let granted =
                rights.iter().filter_map(|(right, groups)| Some((*right, Vec::from_iter(groups.clone()?))));
            let table = granted
                .fold(about("[permission]", &subject), |table, (right, groups)| table.with(right, groups));
            any |= draft.add(entry, table, SOME_USER);
        }
    }
    if any {
        plugin.report("a virtual topic's consumer now also needs read on the topic, and a composite's sender write on its targets");
    }
    any
}
