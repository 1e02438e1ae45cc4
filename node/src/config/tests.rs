use ferrymq_core::Destination;
use ferrymq_core::settings::{DeadLetterTarget, WhenFull};

use super::*;

const RAFT: &str = "[ha]\nmode = 'raft'\nnode = 'a'\nsecret = '${PEER_SECRET}'\npeers = { a = 'one:61621', b = 'two:61621' }\n";

pub(super) fn parse(text: &str) -> Result<Config, Error> {
    let environment = |name: &str| match name {
        "PORT" => Some("7000".to_owned()),
        "PEER_SECRET" => Some("sixteen s3cret bytes".to_owned()),
        "WORD" => Some("a \"quoted\" ${PORT}".to_owned()),
        _ => None,
    };
    Config::parse(text, Path::new("/etc/mq/node.toml"), &environment)
}

#[track_caller]
pub(super) fn valid(text: &str) -> Config {
    parse(text).unwrap_or_else(|error| panic!("{error}"))
}

/// The message must be about the last line, begin with the key and hold the remedy.
#[track_caller]
pub(super) fn assert_refused(text: &str, key: &str, remedy: &str) {
    let message = parse(text).map(drop).expect_err(text).to_string();
    let start = format!("/etc/mq/node.toml, line {}: {key}: ", text.lines().count());
    assert!(message.starts_with(&start) && message.contains(remedy), "{text}\ngave {message}");
}

fn addresses(config: &Config) -> Vec<String> {
    config.listen.addresses().map(Address::to_string).collect()
}

#[test]
fn with_no_file_a_node_is_standalone_on_loopback() {
    let config = Config::default();
    assert_eq!(
        addresses(&config),
        [
            "127.0.0.1:61616",
            "127.0.0.1:5672",
            "127.0.0.1:61620",
            "127.0.0.1:61613",
            "127.0.0.1:1883",
            "127.0.0.1:8161"
        ]
    );
    assert_eq!(config.store.dir, Path::new("data"));
    assert!(config.ha.raft.is_none());
    assert_eq!(config.openwire.keep_alive, Duration::from_secs(30));
}

#[test]
fn every_example_in_the_manual_is_valid() {
    let manual = include_str!("../../../docs/configuration.md");
    let examples: Vec<_> =
        manual.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(examples.len() >= 4);
    for example in examples {
        valid(example);
    }
}

#[test]
fn paths_start_at_the_file() {
    assert_eq!(valid("").store.dir, Path::new("/etc/mq/data"));
    assert_eq!(valid("data_dir = 'store/a'").store.dir, Path::new("/etc/mq/store/a"));
    assert_eq!(valid("data_dir = '/var/mq'").store.dir, Path::new("/var/mq"));
    assert_refused("data_dir = '~/mq'", "data_dir", "${HOME}");
}

#[test]
fn variables_are_filled_in_once_and_stay_text() {
    let config =
        valid("name = '${WORD}/$${PORT}'\n[listen]\nopenwire = '${PORT}'\n[limits]\nconnections = '${PORT}'");
    assert_eq!(config.broker.broker_name, "a \"quoted\" ${PORT}/${PORT}");
    assert_eq!(addresses(&config)[0], "127.0.0.1:7000");
    assert_eq!(config.connections, 7000);
    assert_refused("name = '${NOPE}'", "name", "\"NOPE\" is not set");
    assert_refused("name = '${PORT'", "name", "never closed");
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    assert_eq!(valid("\u{feff}name = 'x'\r\n[limits]\r\nconnections = 5\r\n").connections, 5);
    assert_refused("\u{feff}name = 'x'\r\n\r\nnme = 1\r\n", "nme", "did you mean name?");
}

#[test]
fn a_line_that_may_hold_a_password_is_not_quoted() {
    let message = parse("[ha]\nurl = 'postgres://mq:secret@db").map(drop).unwrap_err().to_string();
    assert!(message.contains("line 2: not valid TOML") && !message.contains("secret"), "{message}");
}

#[test]
fn http_answers_to_the_listed_names_and_to_those_of_its_nodes() {
    let config = valid(&format!("http_hosts = ['MQ.example']\n{RAFT}"));
    assert_eq!(config.http_hosts, ["mq.example", "127.0.0.1", "one", "two"]);
    assert_refused("http_hosts = ['mq.example:8161']", "http_hosts", "without a port");
}

#[test]
fn web_pages_must_be_listed_unless_they_must_log_in() {
    let origins = |text| valid(text).socket().origins;
    assert_eq!(origins(""), Origins::Listed(Vec::new()));
    assert_eq!(origins("[[user]]\nname = 'a'\npassword = 'b'"), Origins::Any);
    assert_eq!(origins("websocket_origins = ['*']"), Origins::Any);
    let listed = origins("websocket_origins = ['https://App.example:443/', 'http://[::2]:8080']");
    assert_eq!(listed, Origins::Listed(vec!["https://app.example".into(), "http://[::2]:8080".into()]));
    assert_refused("websocket_origins = ['app.example']", "websocket_origins", "https://app.example.com");
    assert_refused(
        "listen.stomp = false\nlisten.mqtt = false\nwebsocket_origins = []",
        "websocket_origins",
        "no effect",
    );
}

#[test]
fn a_character_that_cannot_be_seen_is_shown() {
    assert_refused("name\u{a0}= 'x'", "not valid TOML", r"name\u{a0}");
}

#[test]
fn listeners_take_a_port_an_address_or_false() {
    let config = valid("[listen]\naddress = '::1'\nopenwire = 1\nhttp = 'LOCALHOST:2'\namqp = false");
    assert_eq!(addresses(&config), ["[::1]:1", "[::1]:61620", "[::1]:61613", "[::1]:1883", "localhost:2"]);
    assert_eq!(
        addresses(&valid(
            "[listen]\nopenwire = false\namqp = false\ngrpc = false\nstomp = false\nmqtt = false\nhttp = '[::1]:2'"
        )),
        ["[::1]:2"]
    );
    for bad in
        ["0", "65536", "true", "'tcp://127.0.0.1:1'", "'::1:5'", "'127.0.0.1'", "'127.0.0.256:1'", "[1]"]
    {
        assert_refused(&format!("[listen]\nopenwire = {bad}"), "listen.openwire", "\"host:port\" or false");
    }
    assert_refused("[listen]\naddress = '127.0.0.1:1'", "listen.address", "without a port");
    assert_refused("listen = { http = 61616 }", "listen", "a port of its own");
    assert_refused("listen = { http = 61620 }", "listen", "grpc and http both use");
}

#[test]
fn listening_off_loopback_must_be_allowed() {
    assert_refused("[listen]\naddress = '0.0.0.0'", "listen.address", "allow_anonymous = true");
    assert_refused("[listen]\nhttp = 'mq.example:80'", "listen.http", "allow_anonymous = true");
    assert_refused("[listen]\nallow_anonymous = true", "listen.allow_anonymous", "above the first [table]");
    assert_eq!(addresses(&valid("allow_anonymous = true\nlisten.address = '0.0.0.0'"))[0], "0.0.0.0:61616");
}

#[test]
fn a_shared_store_takes_only_the_keys_that_have_an_effect() {
    let file = "[ha]\nnode = 'a'\nmode = 'shared-file'";
    let postgres = "[ha]\nnode = 'a'\nmode = 'postgres'\nurl = 'postgres://mq:secret@db/mq'";
    let shared = valid(&format!("{file}\nstandby = 'refuse'\nlease = '10s'")).ha.shared.unwrap();
    assert_eq!(shared.lease, Duration::from_secs(10));
    assert_eq!(valid(postgres).ha.mode_name(), "postgres");
    assert!(!format!("{:?}", valid(postgres)).contains("secret"));
    for (text, key, reason) in [
        (format!("{file}\nstandby = 'relay'"), "ha.standby", "cannot relay"),
        (format!("{file}\nelection_timeout = '1s'"), "ha.election_timeout", "only in mode"),
        (format!("{file}\nurl = 'x'"), "ha.url", "has no effect"),
        ("[ha]\nlease = '3s'".into(), "ha.lease", "only in the modes"),
        ("ha = { mode = 'shared-file' }".into(), "ha", "needs a name"),
        ("ha = { node = 'a', mode = 'postgres' }".into(), "ha", "needs url"),
        (postgres.replace("secret", "secret@1"), "ha.url", "percent-encoded"),
        (format!("{postgres}\n[limits]\nmin_free_bytes = '1GiB'"), "limits.min_free_bytes", "has no effect"),
    ] {
        assert_refused(&text, key, reason);
        assert!(!parse(&text).unwrap_err().to_string().contains("secret"));
    }
}

#[test]
fn an_unknown_key_is_refused_in_every_table() {
    assert_refused("[listne]", "listne", "did you mean listen?");
    assert_refused("[listen]\nport = 1", "listen.port", "openwire, amqp, grpc, stomp, mqtt, http");
    assert_refused("[ha]\nMode = 'raft'", "ha.Mode", "did you mean mode?");
    assert_refused(&format!("{RAFT}stanby = 'relay'"), "ha.stanby", "did you mean standby?");
    assert_refused("[limits]\ndisk-bytes = '1GiB'", "limits.disk-bytes", "did you mean disk_bytes?");
    assert_refused("[[policy]]\nqeueu = 'a'", "policy.qeueu", "did you mean queue?");
    assert_refused("[[policy]]\ndead_letter.prefx = 'a'", "policy.dead_letter.prefx", "did you mean prefix?");
    assert_refused("[[virtual_topic]]\ntopics = 'a'", "virtual_topic.topics", "did you mean topic?");
    assert_refused("[[composite]]\nforwardTo = []", "composite.forwardTo", "did you mean forward_to?");
    assert_refused("[policy]", "policy", "[[policy]]");
    assert_refused("name = 'a'\nname = 'b'", "not valid TOML", "duplicate key");
}

#[test]
fn raft_settings_reach_the_node() {
    let config = valid(&format!(
        "{RAFT}bind = '0.0.0.0:1'\nheartbeat = '20ms'\nelection_timeout = '1s'\nhold_timeout = '2s'\npeer_timeout = '1m'"
    ));
    let raft = config.ha.raft.expect("mode raft");
    assert_eq!(
        (raft.bind.to_string(), raft.peers["b"].to_string()),
        ("0.0.0.0:1".into(), "two:61621".into())
    );
    let timeouts = [raft.timeouts.heartbeat, raft.timeouts.election, raft.timeouts.hold, raft.timeouts.stall];
    assert_eq!(timeouts.map(|timeout| timeout.as_millis()), [20, 1000, 2000, 60_000]);
    assert_eq!((raft.standby, config.openwire.keep_alive), (Standby::Relay, Duration::from_secs(3)));

    let config = valid(&format!("{RAFT}standby = 'refuse'\nkeep_alive = '9s'"));
    let raft = config.ha.raft.expect("mode raft");
    assert_eq!((raft.standby, config.openwire.keep_alive), (Standby::Refuse, Duration::from_secs(9)));
    assert_eq!(raft.bind.to_string(), "one:61621");
}

#[test]
fn a_group_that_cannot_work_is_refused() {
    let peers = |peers| format!("[ha]\nmode = 'raft'\nnode = 'a'\npeers = {{ {peers} }}");
    assert_refused("ha = { mode = 'raft', node = 'a' }", "ha", "peers = {");
    assert_refused(
        "[ha]\nmode = 'raft'\npeers = { a = 'x:1' }\nnode = 'b'",
        "ha.node",
        "not among the peers (a)",
    );
    assert_refused(&peers("a = 'x:1', b = 'X:1'"), "ha.peers.b", "give each node its own");
    assert_refused(&peers("a = '0.0.0.0:1'"), "ha.peers.a", "in bind");
    assert_refused(&peers("a = 'x'"), "ha.peers.a", "\"host:port\"");
    assert_refused(&peers("a = '127.0.0.1:61616'"), "ha.peers", "a port of their own");
    assert_refused(&peers("'a b' = 'x:1'"), "ha.peers.a b", "letters, digits");
    assert_refused(&format!("{RAFT}heartbeat = '400ms'"), "ha.heartbeat", "less than 4 heartbeats");
    assert_refused(&format!("{RAFT}peer_timeout = '20ms'"), "ha.peer_timeout", "less than a heartbeat");
}

#[test]
fn a_key_without_effect_is_refused() {
    assert_refused("[ha]\npeers = { a = 'x:1' }", "ha.peers", "mode = \"raft\"");
    assert_refused(&format!("{RAFT}standby = 'refuse'\nhold_timeout = '1s'"), "ha.hold_timeout", "no effect");
    assert_refused(
        "[[policy]]\nqueue = 'a'\nslow_subscriber = 'block'",
        "policy.slow_subscriber",
        "no effect",
    );
    let discarded = "[[policy]]\nqueue = 'a'\ndead_letter = { discard = true, process_expired = true }";
    assert_refused(discarded, "policy.dead_letter.process_expired", "no effect");
}

#[test]
fn sizes_and_durations_carry_units_and_have_bounds() {
    let limit = |line: &str| format!("[limits]\n{line}");
    for (written, bytes) in [("2MiB", 2 << 20), ("2 mib", 2 << 20), ("2MB", 2_000_000), ("0.5GiB", 1 << 29)] {
        let config = valid(&limit(&format!("message_bytes = '{written}'")));
        assert_eq!(
            (config.broker.limits.message_bytes, config.openwire.message_bytes_max as u64),
            (bytes, bytes)
        );
    }
    for bad in ["1048576", "'1048576'", "'1,5MiB'", "'-1MiB'", "'MiB'", "'2 megs'"] {
        assert_refused(&limit(&format!("message_bytes = {bad}")), "limits.message_bytes", "with its unit");
    }
    for bad in ["30", "'30'", "'5M'", "'-1s'", "'soon'"] {
        assert_refused(&limit(&format!("login_timeout = {bad}")), "limits.login_timeout", "with its unit");
    }
    assert_refused(&limit("message_bytes = '2GiB'"), "limits.message_bytes", "at most 1.0 GiB");
    assert_refused(&limit("login_timeout = '1ms'"), "limits.login_timeout", "at least 100ms");
    assert_refused(&limit("connections = 0"), "limits.connections", "from 1");
}

#[test]
fn every_limit_reaches_its_setting() {
    let Config { broker, store, scratch, openwire, .. } = valid(
        "[limits]
         transaction_messages = 1
         audit_ranges = 2
         destinations = 3
         per_connection = 4
         transaction_bytes = '1GiB'
         index_bytes = '2GiB'
         transit_bytes = '64MiB'
         min_free_bytes = '3GiB'
         cache_bytes = '4GiB'
         non_persistent_memory_bytes = '5GiB'
         non_persistent_disk_bytes = '6GiB'
         disk_bytes = '7GiB'
         login_timeout = '1s'
         temporary_grace = '2s'",
    );
    let limits = broker.limits;
    let counts =
        [limits.transaction_messages, limits.audit_ranges, limits.destinations, limits.per_connection];
    assert_eq!(counts, [1, 2, 3, 4]);
    assert_eq!(limits.transit_bytes, 64 << 20);
    let sizes = [limits.transaction_bytes, limits.index_bytes, store.min_free_bytes, store.cache_bytes];
    assert_eq!(sizes, [1, 2, 3, 4].map(|size| size * GIB));
    assert_eq!(
        (scratch.memory_bytes, scratch.disk_bytes, store.max_bytes),
        (5 * GIB, 6 * GIB, Some(7 * GIB))
    );
    assert_eq!([openwire.login_timeout, limits.temporary_grace], [1, 2].map(Duration::from_secs));
}

#[test]
fn every_policy_key_reaches_its_rule() {
    let config = valid(
        "[[policy]]
         topic = 'topic://a.*.>'
         dead_letter = { prefix = 'DLQ.', process_expired = false, process_non_persistent = true }
         max_deliveries = 1
         max_prefetch = 2
         max_messages = 3
         subscriber_max_messages = 4
         max_bytes = '5B'
         subscriber_max_bytes = '6B'
         redelivery_delay = '1s'
         max_redelivery_delay = '2s'
         idle_timeout = '3s'
         redelivery_backoff = 2
         when_full = 'refuse'
         slow_subscriber = 'drop-oldest'
         prioritized = true
         [[policy]]
         queue = 'b'
         dead_letter.queue = 'graveyard'",
    );
    let [rule, other] = &config.broker.policies[..] else { panic!("two rules") };
    assert_eq!(rule.pattern, Destination::topic("a.*.>"));
    assert_eq!(rule.dead_letter, Some(DeadLetterTarget::Individual("DLQ.".into())));
    assert_eq!(
        [rule.process_expired, rule.process_non_persistent, rule.prioritized],
        [false, true, true].map(Some)
    );
    assert_eq!([rule.max_deliveries, rule.max_prefetch], [1, 2].map(Some));
    let limits = [rule.max_messages, rule.subscriber_max_messages, rule.max_bytes, rule.subscriber_max_bytes];
    assert_eq!(limits, [3, 4, 5, 6].map(Some));
    let delays = [rule.redelivery_delay, rule.max_redelivery_delay, rule.idle_timeout];
    assert_eq!(delays, [1, 2, 3].map(Duration::from_secs).map(Some));
    assert_eq!(rule.redelivery_backoff, Some(2.0));
    assert_eq!([rule.when_full, rule.slow_subscriber], [WhenFull::Refuse, WhenFull::DropOldest].map(Some));
    assert_eq!(
        (&other.dead_letter, other.max_bytes),
        (&Some(DeadLetterTarget::Shared("graveyard".into())), None)
    );
}

#[test]
fn a_policy_that_would_not_do_what_it_says_is_refused() {
    let policy = |lines: &str| format!("[[policy]]\n{lines}");
    assert_refused("[[policy]]", "policy", "queue = \"NAME\" or topic");
    assert_refused(&policy("queue = 'a'\ntopic = 'a'"), "policy.topic", "one table for each");
    assert_refused(&policy("queue = 'orders*'"), "policy.queue", "alone between dots");
    assert_refused(&policy("queue = 'a.>.b'"), "policy.queue", "must come last");
    assert_refused(&policy("queue = 'a,b'"), "policy.queue", "without commas");
    assert_refused(&policy("queue = 'topic://a'"), "policy.queue", "queue://NAME");
    assert_refused(&policy("redelivery_backoff = nan"), "policy.redelivery_backoff", "from 1");
    assert_refused(&policy("max_deliveries = 70000"), "policy.max_deliveries", "to 65535");
    assert_refused(&policy("when_full = 'drop'"), "policy.when_full", "\"drop-oldest\"");
    assert_refused(&policy("dead_letter = { queue = 'a', prefix = 'b.' }"), "policy.dead_letter", "only one");
    assert_refused(&policy("dead_letter.queue = 'DLQ.>'"), "policy.dead_letter.queue", "without wildcards");
}

#[test]
fn virtual_topics_add_to_the_default() {
    let config =
        valid("[[virtual_topic]]\ntopic = 'Orders.>'\nprefix = 'Team.*.'\n[[virtual_topic]]\ntopic = 'Jobs'");
    let named: Vec<_> =
        config.broker.virtual_topics.iter().map(|rule| (&*rule.topic, &*rule.prefix)).collect();
    assert_eq!(named, [("VirtualTopic.>", "Consumer.*."), ("Orders.>", "Team.*."), ("Jobs", "Consumer.*.")]);
    assert_refused("[[virtual_topic]]\nprefix = 'Team.*'", "virtual_topic.prefix", "end with a dot");
}

#[test]
fn composites_forward_by_name_or_by_selector() {
    let composite = |targets| format!("[[composite]]\nqueue = 'in'\nforward_to = [\n{targets}]");
    let config = valid(&composite("'a', 'topic://b', { topic = 'c', selector = 'n > 1' }"));
    let rule = &config.broker.composites[0];
    let targets: Vec<_> =
        rule.forward_to.iter().map(|to| (to.to.to_string(), to.selector.is_some())).collect();
    assert_eq!(
        targets,
        [("queue://a".into(), false), ("topic://b".into(), false), ("topic://c".into(), true)]
    );
    assert!(rule.forward_only);
    assert_refused(&composite("{ queue = 'a', selector = 'n >' }"), "composite.forward_to.selector", "");
    assert_refused(&composite("'a.*'"), "composite.forward_to", "without wildcards");
    assert_refused(&composite("'temp-queue://a'"), "composite.forward_to", "queue://NAME");
    assert_refused("[[composite]]\nqueue = 'in'\nforward_to = []", "composite.forward_to", "at least one");
}
