//! `ferrymq certs`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ferrymq_tests::Certs;

use crate::assert_mentions;

#[test]
fn keys_are_private_and_nothing_is_overwritten_unasked() {
    let certs = Certs::make();
    certs.run("client app");
    let mode = |name| fs::metadata(certs.file(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(["ca.key", "test-a.key", "client-app.key", "ca.pem"].map(mode), [0o600, 0o600, 0o600, 0o644]);

    let contents = || ["ca.pem", "ca.key", "test-a.key", "client-app.key"].map(|name| certs.read(name));
    let before = contents();
    for (arguments, code, words) in [
        ("init --broker test d=host", 1, "ca.pem\" exists"),
        ("node --broker test d=host a=host", 1, "--replace"),
        ("client new app", 1, "--replace"),
        ("client new new", 2, "twice"),
        ("client ../new", 2, "letters, digits"),
        ("node --broker test d=host:61621", 2, "leave out any port"),
        ("node --broker test d=host,e=host", 2, "a space between nodes"),
    ] {
        let (found, process) = certs.try_run(arguments);
        assert_eq!(found, Some(code), "{arguments}");
        assert_mentions(&process.stderr(), &[words]);
    }
    assert_eq!(contents(), before);
    assert!(!certs.file("test-d.key").exists() && !certs.file("client-new.key").exists());

    certs.run("client app --replace");
    assert!(contents()[..3] == before[..3] && contents()[3] != before[3]);
    assert_eq!(mode("client-app.key"), 0o600);

    fs::write(certs.file("ca.key"), &before[2]).unwrap();
    assert_mentions(&certs.try_run("client new").1.stderr(), &["belongs to no certificate"]);
    fs::remove_file(certs.file("ca.key")).unwrap();
    assert_mentions(&certs.try_run("client new").1.stderr(), &["ferrymq certs init"]);
}
