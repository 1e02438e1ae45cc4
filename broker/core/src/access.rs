//! Who may do what: permissions as the operator writes them, compiled into each user's rights.
//!
//! The master asks, in `master::rules::access`. A question costs one walk down a trie, however many permissions there are.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::trie::Trie;
use crate::{Destination, DestinationKind, Refusal};

/// The group that every user is in.
pub const EVERYBODY: &str = "*";

/// None implies another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Read,
    Write,
    Admin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Queue,
    Topic,
    Exchange,
}

/// One `[[permission]]` table. Each right lists groups.
#[derive(Clone, Debug)]
pub struct Permission {
    pub resource: Resource,
    pub pattern: String,
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub admin: Vec<String>,
}

/// What permissions need to know of one `[[user]]`.
#[derive(Clone, Debug)]
pub struct Grantee {
    pub name: String,
    pub groups: Vec<String>,
    /// May dial in as a bridge.
    pub bridge: bool,
}

/// With no users, nobody is asked who they are. With no permissions, every user may do everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    /// Each without rights if there are no permissions.
    users: HashMap<String, Option<Arc<Rights>>>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Rights {
    pub user: String,
    /// A peer speaks for clients whom this broker has not checked, so no right on a destination implies this.
    pub bridge: bool,
    /// By resource, then by right.
    granted: [[Trie<()>; 3]; 3],
}

impl Access {
    pub fn new(users: impl IntoIterator<Item = Grantee>, permissions: &[Permission]) -> Self {
        let compile = |user: Grantee| {
            (user.name.clone(), (!permissions.is_empty()).then(|| Arc::new(Rights::of(user, permissions))))
        };
        Self { users: users.into_iter().map(compile).collect() }
    }

    pub fn has_permissions(&self) -> bool {
        self.users.values().next().is_some_and(Option::is_some)
    }

    pub(crate) fn has_users(&self) -> bool {
        !self.users.is_empty()
    }

    pub fn knows(&self, user: &str) -> bool {
        self.users.contains_key(user)
    }

    /// The user who has this [`user_hash`].
    pub(crate) fn user_by_hash(&self, hash: u64) -> Option<&str> {
        self.users.keys().map(|user| &**user).find(|user| user_hash(user) == hash)
    }

    /// `None` if nothing limits this user, or there is no such user.
    pub(crate) fn rights(&self, user: &str) -> Option<&Arc<Rights>> {
        self.users.get(user)?.as_ref()
    }
}

/// Stands for a user's name where that would take too much memory. Never 0. Part of the stored format.
pub(crate) fn user_hash(user: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(user.as_bytes()).max(1)
}

impl Rights {
    fn of(Grantee { name, groups, bridge }: Grantee, permissions: &[Permission]) -> Self {
        let mut granted: [[Trie<()>; 3]; 3] = Default::default();
        for Permission { resource, pattern, read, write, admin } in permissions {
            for (right, holders) in [(Right::Read, read), (Right::Write, write), (Right::Admin, admin)] {
                if holders.iter().any(|group| group == EVERYBODY || groups.contains(group)) {
                    granted[*resource as usize][right as usize].insert(pattern, ());
                }
            }
        }
        Self { user: name, bridge, granted }
    }

    /// For a pattern, one permission must cover every name that it could match.
    pub fn has(&self, right: Right, resource: Resource, name: &str) -> bool {
        self.granted[resource as usize][right as usize].covers(name)
    }

    pub fn need(&self, right: Right, resource: Resource, name: &str) -> Result<(), Refusal> {
        match self.has(right, resource, name) {
            true => Ok(()),
            false => Err(self.denied(format_args!("has no {right} permission on {resource} {name:?}"))),
        }
    }

    /// For what tells only that something exists.
    pub fn need_any(&self, resource: Resource, name: &str) -> Result<(), Refusal> {
        match [Right::Read, Right::Write, Right::Admin]
            .into_iter()
            .any(|right| self.has(right, resource, name))
        {
            true => Ok(()),
            false => Err(self.denied(format_args!("has no permission on {resource} {name:?}"))),
        }
    }

    /// Temporary destinations have their own rules, and pass.
    pub fn need_on(&self, right: Right, single: &Destination) -> Result<(), Refusal> {
        match single.kind {
            DestinationKind::Queue => self.need(right, Resource::Queue, &single.name),
            DestinationKind::Topic => self.need(right, Resource::Topic, &single.name),
            DestinationKind::TemporaryQueue | DestinationKind::TemporaryTopic => Ok(()),
        }
    }

    pub fn denied(&self, what: impl fmt::Display) -> Refusal {
        Refusal::Denied(format!("user {:?} {what}", self.user))
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["read", "write", "admin"][*self as usize])
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["queue", "topic", "exchange"][*self as usize])
    }
}
