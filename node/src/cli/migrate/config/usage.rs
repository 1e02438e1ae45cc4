//! The limits of `<systemUsage>`.

use super::draft::Table;
use super::xml::Element;

const UNITS: [(&str, u32); 4] = [("GiB", 30), ("MiB", 20), ("KiB", 10), ("B", 0)];

pub fn convert(broker: Element, limits: &mut Table) {
    for (usage, key) in [
        ("memoryUsage", "non_persistent_memory_bytes"),
        ("storeUsage", "disk_bytes"),
        ("tempUsage", "non_persistent_disk_bytes"),
    ] {
        for element in broker.at(&format!("systemUsage/systemUsage/{usage}/{usage}")) {
            element.raw("name");
            // Zero is no limit.
            if let Some(bytes @ 1..) = element.parsed("limit", "a size such as \"10 gb\"", bytes) {
                limits.try_set(element, key, size(bytes));
            }
        }
    }
}

/// Classic's `kb` is 1024 bytes.
fn bytes(text: &str) -> Option<i64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim().to_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" => 10,
        "m" | "mb" => 20,
        "g" | "gb" => 30,
        _ => return None,
    };
    number.parse::<i64>().ok()?.checked_mul(1 << shift)
}

/// In the largest unit that is exact.
pub fn size(bytes: i64) -> String {
    let (unit, shift) =
        UNITS.into_iter().find(|(_, shift)| bytes.trailing_zeros() >= *shift).unwrap_or(UNITS[3]);
    format!("{}{unit}", bytes >> shift)
}
