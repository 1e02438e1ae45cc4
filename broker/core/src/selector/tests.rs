use super::*;
use crate::message::{MessageId, Properties, Value};
use crate::{Destination, Timestamp};

fn head() -> Head {
    let properties = [
        ("b", Value::Byte(5)),
        ("h", Value::Short(5)),
        ("i", Value::Int(5)),
        ("l", Value::Long(5)),
        ("f", Value::Float(5.5)),
        ("d", Value::Double(5.5)),
        ("least", Value::Long(i64::MIN)),
        ("yes", Value::Bool(true)),
        ("no", Value::Bool(false)),
        ("s", "it's".into()),
        ("five", "5".into()),
        ("odd", "5%_!é😀\n".into()),
        ("nil", Value::Null),
        ("raw", Value::Bytes("x".into())),
    ];
    Head {
        id: MessageId { producer: "ID:a:1:1:1".into(), sequence: 7, text: None },
        destination: Destination::queue("orders"),
        persistent: true,
        priority: 4,
        timestamp: Some(Timestamp(1000)),
        reply_to: Some(Destination::topic("replies")),
        correlation_id: Some("c".into()),
        group: Some("g".into()),
        group_sequence: 3,
        user: Some("app".into()),
        properties: Properties(properties.map(|(name, value)| (name.to_owned(), value)).into()),
        ..Head::default()
    }
}

fn matches(text: &str) -> bool {
    Selector::parse(text).unwrap_or_else(|error| panic!("{text}: {error}")).matches(&head(), 0)
}

/// Each line of `conditions` must have this value, where `None` is unknown.
fn each_is(expected: Option<bool>, conditions: &str) {
    for text in conditions.lines().map(str::trim) {
        let found = (matches(text), matches(&format!("NOT ({text})")));
        assert_eq!(found, (expected == Some(true), expected == Some(false)), "{text}");
    }
}

#[test]
fn literals_are_read_as_in_java() {
    each_is(
        Some(true),
        "0x1F = 31 AND 0Xff = 255 AND 017 = 15 AND 0 = 00 AND 5L = 5 AND 5l = 5
        5. = 5 AND .5 = 0.5 AND 5E1 = 50 AND 5.e+1 = 50 AND 50e-1 = 5 AND 09.5 = 9.5
        least = -9223372036854775808 AND least < -9223372036854775807
        s = 'it''s' AND '' <> ''''
        tRuE and not FALSE
        i=5AND/* a comment */i--1=6",
    );
    assert!(matches("i = 5 -- AND FALSE\r\n AND yes"));
}

#[test]
fn numbers_compare_across_types() {
    each_is(
        Some(true),
        "b = 5 AND h = 5 AND i = 5.0 AND l = 5 AND b = h AND i = l AND 5.0 = l
        f = 5.5 AND f = d AND d = f AND f > i AND l < f AND i <= 5 AND i >= 5 AND i <> 6
        i BETWEEN 5 AND 5 AND f BETWEEN i AND i + 1 AND i NOT BETWEEN 6 AND 7
        9007199254740993 > 9007199254740992",
    );
}

#[test]
fn unlike_types_compare_as_false() {
    each_is(
        Some(false),
        "five = 5
        i = '5'
        five > 4
        five BETWEEN 1 AND 9
        five NOT BETWEEN 1 AND 2
        yes = 1
        i LIKE '5'
        raw = 'x'
        5 = b
        i = h
        i",
    );
}

#[test]
fn arithmetic_wraps_and_divides_in_doubles() {
    each_is(
        Some(true),
        "i + 2 * 3 = 11 AND (i + 2) * 3 = 21 AND i - 1 - 1 = 3 AND -i = -5 AND - -i = +5 AND -b = -5
        i / 2 = 2.5 AND i % 2 = 1 AND -i % 2 = -1 AND f * 2 = 11 AND -f = -5.5
        2147483647 + 1 = -2147483648 AND 2147483647 + l = 2147483652
        least - 1 > 0 AND -least = least AND least * -1 = least AND least / -1 > 0
        i / 0 > 1E308 AND -i / 0 < -1E308 AND 0 / 0 = i % 0 AND 0 / 0 > 1 / 0
        s + '!' + i + yes + d = 'it''s!5true5.5'",
    );
}

#[test]
fn absent_values_make_a_condition_unknown() {
    each_is(
        None,
        "gone
        nil
        NULL
        gone = 1
        gone <> 1
        gone > 1
        i > gone
        gone + 1 = 2
        gone LIKE '%'
        gone NOT IN ('a')
        i IN ('5')
        gone BETWEEN 1 AND 2
        i BETWEEN 1 AND gone
        yes AND gone
        no OR gone
        s * 2 = 1
        -s = 1",
    );
    each_is(
        Some(true),
        "gone OR yes\n gone IS NULL AND nil IS NULL AND raw IS NOT NULL\n gone = nil\n i <> gone",
    );
    each_is(Some(false), "gone AND no\n i IS NULL\n i BETWEEN 6 AND gone\n I IS NOT NULL");
}

#[test]
fn not_binds_tightest_and_or_loosest() {
    each_is(Some(true), "yes OR no AND no\n NOT no AND yes\n i > 1 = TRUE\n NOT NOT yes");
    each_is(Some(false), "NOT i = 6\n NOT i IS NULL");
}

#[test]
fn like_and_in_match_whole_strings() {
    each_is(
        Some(true),
        "s LIKE 'it_s' AND s LIKE '%' AND s LIKE '%%s' AND s LIKE 'i%t%''%s%' AND '' LIKE ''
        s NOT LIKE 'it' AND s NOT LIKE 'IT%' AND s NOT LIKE 'it.s' AND s NOT LIKE '_____' AND s NOT LIKE '%t'
        odd LIKE '_______' AND odd LIKE '5!%!_!!é%' ESCAPE '!' AND odd LIKE '%!é__' ESCAPE '!'
        s NOT LIKE 'it!_s' ESCAPE '!' AND 'a!' LIKE 'a!' ESCAPE '!' AND odd LIKE '5%%%!%' ESCAPE '%'
        'aab_abac' LIKE '%a_ac' AND 'abab' LIKE '%ab'
        s IN ('a', 'it''s') AND s NOT IN ('it', 'IT''S')",
    );
}

#[test]
fn headers_are_selected_by_their_jms_names() {
    each_is(
        Some(true),
        "JMSMessageID = 'ID:a:1:1:1:7' AND JMSCorrelationID = 'c' AND JMSType IS NULL
        JMSDestination = 'queue://orders' AND JMSReplyTo = 'topic://replies'
        JMSDeliveryMode = 'PERSISTENT' AND JMSPriority = 4 AND JMSTimestamp = 1000 AND JMSExpiration = 0
        JMSXGroupID = 'g' AND JMSXGroupSeq = 3 AND NOT JMSXGroupFirstForConsumer AND JMSXUserID = 'app'
        NOT JMSRedelivered AND JMSXDeliveryCount = 1",
    );
    let dead = Head { original_destination: Some(Destination::topic("a,b")), ..head() };
    let selector =
        Selector::parse("JMSRedelivered AND JMSXDeliveryCount >= 3 AND JMSDestination = 'a,b'").unwrap();
    assert_eq!(
        [1, 2, u32::MAX].map(|redeliveries| selector.matches(&dead, redeliveries)),
        [false, true, true]
    );
}

#[test]
fn a_prefix_makes_strings_comparable_with_numbers() {
    let text =
        "convert_string_expressions:five = 5 AND five > 4.5 AND i = '5' AND 'True' = yes AND NOT (s = 5)";
    assert!(matches(text));
    assert_eq!(Selector::parse(text).unwrap().text(), text);
}

#[test]
fn errors_name_the_position_and_the_cause() {
    for (text, position, cause) in [
        ("", 1, "expected a value"),
        ("n = = 1", 5, "expected a value"),
        ("'é' = 'open", 7, "string is never closed"),
        ("n /* = 1", 3, "comment is never closed"),
        ("(n = 1", 7, "expected )"),
        ("n = 1)", 6, "expected an operator or the end"),
        ("n = 0L", 6, "expected an operator or the end"),
        ("n != 1", 3, "unexpected '!'"),
        ("s = \"a\"", 5, "single quotes"),
        ("s LIKE 5", 8, "expected a string"),
        ("s LIKE 'a' ESCAPE 'ab'", 19, "one character"),
        ("s NOT 'a'", 7, "LIKE, IN or BETWEEN"),
        ("n IN (1)", 7, "expected a string"),
        ("'a' IN ('a')", 1, "IN needs the name"),
        ("n BETWEEN 1", 12, "expected AND"),
        ("n IS 1", 6, "expected NULL"),
        ("n + 1", 1, "expected a condition"),
        ("yes AND 'a'", 9, "expected a condition"),
        ("s > 'a'", 5, "compared by size"),
        ("1 < n < 3", 1, "compared by size"),
        ("n = NULL", 5, "use IS NULL"),
        ("TRUE = 1", 1, "TRUE and FALSE"),
        ("n = 08", 5, "octal"),
        ("n = 9223372036854775808", 5, "64 bits"),
        ("n = 0x10000000000000000", 5, "64 bits"),
        ("xpath '/a'", 1, "XPATH is not supported"),
        ("yes OR XQUERY 'a'", 8, "XQUERY is not supported"),
        ("REGEX('a', s)", 1, "the function REGEX is not supported"),
    ] {
        let error = Selector::parse(text).unwrap_err();
        assert!(error.position == position && error.to_string().contains(cause), "{text}: {error}");
    }
}

#[test]
fn length_and_nesting_are_limited() {
    let cause = |text: String| Selector::parse(&text).err().map(|error| error.cause);
    let nested = |depth| format!("{}yes{}", "no OR yes AND yes = (".repeat(depth), ")".repeat(depth));
    assert!(matches(&nested(DEPTH_MAX)));
    assert_eq!(cause(nested(DEPTH_MAX + 1)), Some(Cause::TooDeep));
    for opener in ["(", "-", "+", "NOT "] {
        assert_eq!(cause(opener.repeat(10_000)), Some(Cause::TooDeep));
    }
    assert_eq!(cause("n".repeat(BYTES_MAX)), None);
    assert_eq!(cause("n".repeat(BYTES_MAX + 1)), Some(Cause::TooLong(BYTES_MAX + 1)));
    assert_eq!(cause(format!("s LIKE '{}'", "_".repeat(PATTERN_BYTES_MAX + 1))), Some(Cause::PatternTooLong));
}

#[test]
fn long_chains_do_not_nest() {
    assert!(matches(&format!("{}yes", "no OR ".repeat(10_000))));
    assert!(matches(&format!("{}yes", "i=5 AND ".repeat(8_000))));
    assert!(matches(&format!("{}0 = 30000", "1+".repeat(30_000))));
    assert!(matches(&format!("{}yes", "yes=".repeat(16_000))));
    assert!(matches(&format!("five IN ({}'5')", "'x',".repeat(16_000))));
}

#[test]
fn hostile_patterns_and_concatenations_stay_cheap() {
    let mut head = head();
    head.properties.set("s", Value::Text("a".repeat(40_000)));
    let matches = |text: &str| Selector::parse(text).unwrap().matches(&head, 0);
    assert!(!matches(&format!("s LIKE '{}b'", "%a".repeat(500))));
    assert!(matches(&format!("{}s IS NULL", "s+".repeat(30_000))));
}

#[test]
fn only_what_may_pass_over_the_head_counts_as_cost() {
    let cost = |text: &str| Selector::parse(text).unwrap().0.condition.cost();
    assert_eq!(
        cost("s = 'a' AND i > 1 AND s IN ('a') AND s LIKE 'a_%_b' AND s LIKE '%__%' AND i * 2 < l"),
        0
    );
    assert_eq!(["s LIKE '%_a%b_%'", "s = t", "s + 'a' < t + t", "NOT (s LIKE '%a%')"].map(cost), [1; 4]);
    assert_eq!(["s BETWEEN t AND u", "s LIKE '%a_b%'"].map(cost), [2, 8]);
    assert_eq!(cost(&format!("s LIKE '%a{}b%'", "_".repeat(1000))), COST_MAX);

    let check = |terms| Selector::parse(&vec!["s LIKE '%a%'"; terms].join(" OR ")).unwrap().check_cost();
    assert_eq!(check(COST_MAX), Ok(()));
    assert_eq!(check(COST_MAX + 1).unwrap_err().cause, Cause::TooCostly(COST_MAX + 1));
}

#[test]
fn many_names_are_read_as_few_are() {
    let mut head = head();
    let others = (0..50_000).map(|number| (format!("p{number}"), Value::Int(number)));
    head.properties.0.extend(others.chain(["p7", "JMSPriority"].map(|name| (name.into(), Value::Int(-1)))));
    let padding: String = (0..4000).map(|number| format!("x{number} = 1 OR ")).collect();
    for start in ["", &padding] {
        let text = format!("{start}p7 = 7 AND p49999 = 49999 AND JMSPriority >= 0 AND absent IS NULL");
        assert!(Selector::parse(&text).unwrap().matches(&head, 0));
    }
}

#[test]
fn long_strings_are_ordered_by_their_first_difference() {
    for common in 60..70 {
        let mut head = head();
        for (name, end) in [("a", "🚢"), ("b", "🚣"), ("c", "\u{ffff}")] {
            head.properties.set(name, Value::Text("x".repeat(common) + end));
        }
        assert!(Selector::parse("a < b AND b < c AND a <= a AND c > a").unwrap().matches(&head, 0));
    }
}

#[test]
fn random_selectors_never_panic() {
    let list = |words: &'static str| words.split(' ').collect::<Vec<_>>();
    let values =
        list("b h i l f d least yes s odd raw gone 0 -1 2147483647 1E999 'é%_' TRUE NULL JMSMessageID");
    let operators = list("+ - * / % = <> < >= AND OR BETWEEN LIKE");
    let noise = list("( ) NOT IN IS ESCAPE , ' -- /* */ \n 0x 1e . é 😀 09 9223372036854775808");
    let (head, mut valid) = (head(), 0);
    for seed in 0..20_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut text = String::new();
        for index in 0..random.usize(..6) * 2 + 1 {
            let words = if random.u8(..8) == 0 { &noise } else { [&values, &operators][index % 2] };
            text.extend([words[random.usize(..words.len())], if random.u8(..8) == 0 { "" } else { " " }]);
        }
        let outcome =
            std::panic::catch_unwind(|| Selector::parse(&text).map(|parsed| parsed.matches(&head, 0)));
        valid += usize::from(outcome.unwrap_or_else(|_| panic!("seed {seed}: {text:?}")).is_ok());
    }
    assert!(valid > 2000, "only {valid} selectors got as far as a message");
}
