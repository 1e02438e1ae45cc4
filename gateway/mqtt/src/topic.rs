//! Topic names, between MQTT's syntax and the broker's.
//!
//! As in Classic, `/` and `.` change places, and the wildcards `+` and `#` are `*` and `>`. What would mean something
//! else on the other side is written with `%`, so that no name can pass for a wildcard or a composite.

use ferrymq_core::Destination;

use crate::codec::is_disallowed;

/// The codes that stand in the broker's names for what an MQTT name holds.
const ESCAPES: [(&str, &str); 4] = [("%25", "%"), ("%2C", ","), ("%2A", "*"), ("%3E", ">")];

fn escape_at(text: &str) -> Option<(&'static str, &'static str)> {
    ESCAPES.into_iter().find(|(code, _)| text.starts_with(code))
}

/// Of a topic name or a filter.
pub fn to_core(name: &str) -> Destination {
    let mut out = String::with_capacity(name.len());
    for (index, level) in name.split('/').enumerate() {
        out.extend((index > 0).then_some('.'));
        match level {
            "+" => out.push('*'),
            "#" => out.push('>'),
            "*" => out.push_str("%2A"),
            ">" => out.push_str("%3E"),
            _ => level.char_indices().for_each(|(at, character)| match character {
                '.' => out.push('/'),
                ',' => out.push_str("%2C"),
                '%' if escape_at(&level[at..]).is_some() => out.push_str("%25"),
                other => out.push(other),
            }),
        }
    }
    Destination::topic(out)
}

/// Of a topic that is no pattern.
pub fn to_mqtt(topic: &Destination) -> String {
    let (mut out, mut rest) = (String::with_capacity(topic.name.len()), &*topic.name);
    while let Some(character) = rest.chars().next() {
        let mut length = character.len_utf8();
        match character {
            '.' => out.push('/'),
            '/' => out.push('.'),
            _ if matches!(character, '+' | '#') || is_disallowed(character) => {
                out.extend(rest[..length].bytes().map(|byte| format!("%{byte:02X}")));
            }
            '%' => {
                let (code, meaning) = escape_at(rest).unwrap_or(("%", "%"));
                out.push_str(meaning);
                length = code.len();
            }
            other => out.push(other),
        }
        rest = &rest[length..];
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separators_and_wildcards_change_places_as_in_classic() {
        for (mqtt, core) in
            [("a/b", "a.b"), ("a/+/v1.2/#", "a.*.v1/2.>"), ("/a/", ".a."), ("50%/a*b", "50%.a*b")]
        {
            assert_eq!(to_core(mqtt), Destination::topic(core));
        }
        assert_eq!(to_mqtt(&Destination::topic("c#.a+b\n\u{FFFF}")), "c%23/a%2Bb%0A%EF%BF%BF");
    }

    #[test]
    fn any_name_comes_back_and_is_one_plain_topic() {
        let pieces = ["/", ".", ",", "*", ">", "%", "25", "2C", "2A", "3E", "é", "queue://"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let name =
                String::from_iter((0..random.usize(1..6)).map(|_| pieces[random.usize(..pieces.len())]));
            let topic = to_core(&name);
            assert_eq!(to_mqtt(&topic), name);
            assert!(!topic.is_pattern() && topic.parts() == Ok(vec![topic.clone()]), "{name}");
        }
    }
}
