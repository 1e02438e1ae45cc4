//! `[[user]]`, and passwords wherever they stand. No message repeats a secret.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use ferrymq_broker::{Account, Password, Role, Secret, Users};
use ferrymq_core::access::Grantee;

use super::reader::{Result, Table, Value};

const PASSWORD_BYTES_MAX: usize = 4096;

/// The keys of the password that is in use, and of the one that is on its way out.
const KEYS: [[&str; 3]; 2] = [
    ["password", "password_file", "password_hash"],
    ["old_password", "old_password_file", "old_password_hash"],
];

pub(super) fn read(root: &mut Table, base: &Path) -> Result<(Users, Vec<Grantee>)> {
    let (mut accounts, mut grantees, mut names) = (Vec::new(), Vec::new(), HashSet::new());
    for mut table in root.each("user", Ok)? {
        let name = table.read("name", Value::text)?;
        let secrets = [secret(&mut table, KEYS[0], base)?, secret(&mut table, KEYS[1], base)?];
        let certificate = table.read("certificate", Value::boolean)?.unwrap_or(false);
        let groups = table.read("groups", super::permissions::groups)?.unwrap_or_default();
        let bridge = table.read("bridge", Value::boolean)?.unwrap_or(false);
        let role =
            table.read("role", |value| value.choice(&[("viewer", Role::Viewer), ("admin", Role::Admin)]))?;
        table.refuse_unknown()?;
        let name = name.ok_or_else(|| table.problem("give it a name: name = \"orders-app\""))?;
        if secrets[0].is_none() && !certificate {
            return Err(
                table.problem("give it a password, password_file or password_hash, or certificate = true")
            );
        }
        if role.is_some() && name.contains(':') {
            return Err(
                table.blame(&["name"], "HTTP logins end a name at its first colon; choose one without")
            );
        }
        if !names.insert(name.clone()) {
            return Err(table.blame(&["name"], "an earlier user has this name; give each its own"));
        }
        grantees.push(Grantee { name: name.clone(), groups, bridge });
        accounts
            .push((name, Account { secrets: secrets.into_iter().flatten().collect(), certificate, role }));
    }
    Ok((Users::new(accounts), grantees))
}

fn secret(table: &mut Table, keys: [&'static str; 3], base: &Path) -> Result<Option<Secret>> {
    match (given_or_filed(table, keys, base)?.map(Secret::password), table.read(keys[2], hash)?) {
        (Some(_), Some(_)) => Err(table.blame(&keys[2..], "give only one of this and a password")),
        (password, hash) => Ok(password.or(hash)),
    }
}

/// From `password` or `password_file`.
pub(super) fn password(table: &mut Table, base: &Path) -> Result<Option<Password>> {
    given_or_filed(table, KEYS[0], base)
}

fn given_or_filed(
    table: &mut Table,
    [key, file_key, _]: [&'static str; 3],
    base: &Path,
) -> Result<Option<Password>> {
    let given = table.read(key, |value| checked(value.secret()?).map_err(|text| value.problem(text)))?;
    let filed = table.read(file_key, |value| {
        let path = base.join(super::path(value)?);
        let file = File::open(&path).map_err(|error| error.to_string());
        file.and_then(read_password).map_err(|text| value.problem(format!("cannot use {path:?}: {text}")))
    })?;
    match (given, filed) {
        (Some(_), Some(_)) => Err(table.blame(&[file_key], format!("give only one of this and {key}"))),
        (given, filed) => Ok(given.or(filed)),
    }
}

/// Takes one line as an editor or `echo` saves it.
pub fn read_password(source: impl Read) -> std::result::Result<Password, String> {
    let mut text = String::new();
    source
        .take(2 * PASSWORD_BYTES_MAX as u64)
        .read_to_string(&mut text)
        .map_err(|error| error.to_string())?;
    checked(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

fn checked(text: String) -> std::result::Result<Password, String> {
    if !(1..=PASSWORD_BYTES_MAX).contains(&text.len()) || text.contains(['\r', '\n', '\0']) {
        return Err(format!("a password is one line of 1 to {PASSWORD_BYTES_MAX} bytes"));
    }
    Ok(Password(text))
}

fn hash(value: &Value) -> Result<Secret> {
    Secret::hash(value.secret()?.trim()).ok_or_else(|| {
        value.problem("expected an Argon2 hash that takes at most 1 GiB; `ferrymq hash-password` makes one")
    })
}

#[cfg(test)]
mod tests {
    use super::super::tests::{assert_refused, parse, valid};
    use super::*;

    const USER: &str = "[[user]]\nname = 'app'\n";

    #[test]
    fn a_password_file_reads_the_same_however_it_was_saved() {
        for text in [" a b", " a b\n", "\u{feff} a b\r\n\r\n"] {
            assert_eq!(read_password(text.as_bytes()), Ok(Password(" a b".into())));
        }
        for bytes in [&b""[..], b"\n", b"a\nb", b"\xff\xfea\0", &[b'a'; 10_000]] {
            assert!(read_password(bytes).is_err());
        }
    }

    #[test]
    fn mistakes_name_the_key_and_never_the_secret() {
        for (lines, key, remedy) in [
            ("password = ''", "password", "one line"),
            ("password = \"s3cret\\n\"", "password", "one line"),
            ("password = ['s3cret']", "password", "in quotes"),
            ("pasword = 's3cret'", "pasword", "did you mean password?"),
            ("password_hash = 's3cret'", "password_hash", "hash-password"),
            ("password_file = 'absent'", "password_file", "/etc/mq/absent"),
            ("password = 's3cret'\nrole = 'root'", "role", "\"viewer\" or \"admin\""),
            ("password = 'p'\nold_password_hash = 's3cret'", "old_password_hash", "hash-password"),
            ("password = 's3cret'\n[[user]]\npassword = 's3cret'\nname = 'app'", "name", "its own"),
        ] {
            let text = format!("{USER}{lines}");
            assert_refused(&text, &format!("user.{key}"), remedy);
            assert!(!parse(&text).unwrap_err().to_string().contains("s3cret"));
        }
        assert_refused("[[user]]", "user", "give it a name");
        assert_refused("user = [{ name = 'app' }]", "user", "give it a password");
        let bridge = "[[bridge]]\nname = 'b'\nuri = 'grpc://hub'\nuser = 'u'\npassword = 's3cret'";
        assert!(!format!("{:?}", valid(&format!("{USER}password = 's3cret'\n{bridge}"))).contains("s3cret"));
    }

    #[test]
    fn off_loopback_the_http_port_needs_a_role_or_allow_anonymous() {
        let file = |rest: &str| format!("user = [{{ name = 'app', password = 'p' }}]\n{rest}");
        valid(&file("[listen]\naddress = '0.0.0.0'\nhttp = '127.0.0.1:8161'"));
        valid(&file("allow_anonymous = true\nlisten.address = '0.0.0.0'"));
        assert_refused(&file("listen.address = '0.0.0.0'"), "listen.address", "no user has a role");
        let admin = "listen.address = '0.0.0.0'\nuser = [{ name = 'ann', password = 'p', role = 'admin' }]";
        valid(admin);
        assert_refused(&format!("{admin}\nallow_anonymous = true"), "allow_anonymous", "has no effect");
        assert_refused(&file("allow_anonymous = true"), "allow_anonymous", "has no effect");
    }
}
