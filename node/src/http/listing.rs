//! Searches, filters, sorts and pages the lists that the API gives.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use super::{off_thread, refusal};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    /// Keeps the rows with this text in a name, in any case. Any `FIELD=VALUE` in the query keeps those that have it.
    search: Option<String>,
    /// A field, or with `-` before it for the largest first. The default is by name.
    sort: Option<String>,
    /// Rows to skip.
    offset: Option<usize>,
    /// The most rows to give; all by default. The header `X-Total-Count` says how many match.
    limit: Option<usize>,
    #[serde(flatten)]
    #[param(ignore)]
    filters: BTreeMap<String, String>,
}

/// One field of one row.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Cell<'a> {
    Null,
    Flag(bool),
    Number(f64),
    Text(&'a str),
}

impl Cell<'_> {
    fn is(self, typed: &str) -> bool {
        match self {
            Self::Null => typed == "null",
            Self::Flag(flag) => typed.parse() == Ok(flag),
            Self::Number(number) => typed.parse() == Ok(number),
            Self::Text(text) => typed == text,
        }
    }
}

pub(super) trait AsCell {
    fn cell(&self) -> Cell<'_>;
}

macro_rules! as_cell {
    ($($type:ty: $value:ident => $cell:expr,)+) => {$(
        impl AsCell for $type {
            fn cell(&self) -> Cell<'_> {
                let $value = self;
                $cell
            }
        }
    )+};
}

as_cell! {
    bool: flag => Cell::Flag(*flag),
    u64: count => Cell::Number(*count as f64),
    f64: rate => Cell::Number(*rate),
    String: text => Cell::Text(text),
    &'static str: text => Cell::Text(text),
}

impl<T: AsCell> AsCell for Option<T> {
    fn cell(&self) -> Cell<'_> {
        self.as_ref().map_or(Cell::Null, T::cell)
    }
}

/// The way to a field, whose last part is its name in the API, and how to read it.
pub(super) type Field<T> = (&'static str, fn(&T) -> Cell<'_>);

/// Makes [`Field`]s of a row's own fields, and of those that are flattened into it.
macro_rules! fields {
    ($($($part:ident).+),+ $(,)?) => {
        &[$((stringify!($($part).+), |row| $crate::http::listing::AsCell::cell(&row.$($part).+))),+]
    };
}
pub(super) use fields;

pub(super) trait Row: Serialize + Send + Sized + 'static {
    /// What a search looks at, and the default order.
    const NAMES: &[Field<Self>];
    const OTHERS: &[Field<Self>];
}

#[derive(Debug, thiserror::Error)]
#[error("this list has no field {asked:?} to sort or filter by; it has {known}")]
struct NoSuchField {
    asked: String,
    known: String,
}

fn field<T: Row>(asked: &str) -> Result<fn(&T) -> Cell<'_>, NoSuchField> {
    let named = |&(way, read): &Field<T>| (way.rsplit('.').next().unwrap_or(way).trim(), read);
    let all = T::NAMES.iter().chain(T::OTHERS).map(named);
    let found = all.clone().find(|(name, _)| *name == asked).map(|(_, read)| read);
    found.ok_or_else(|| NoSuchField {
        asked: asked.to_owned(),
        known: Vec::from_iter(all.map(|(name, _)| name)).join(", "),
    })
}

impl Listing {
    /// The rows are made on a thread of their own, since there may be very many.
    pub async fn answer<T: Row>(self, rows: impl Iterator<Item = T> + Send + 'static) -> Response {
        off_thread(move || match self.select(&Vec::from_iter(rows)) {
            Ok(matches) => {
                let page =
                    matches.iter().skip(self.offset.unwrap_or(0)).take(self.limit.unwrap_or(usize::MAX));
                ([("x-total-count", matches.len())], Json(Vec::from_iter(page))).into_response()
            }
            Err(error) => refusal(StatusCode::BAD_REQUEST, error),
        })
        .await
    }

    fn select<'a, T: Row>(&self, rows: &'a [T]) -> Result<Vec<&'a T>, NoSuchField> {
        let mut rows = Vec::from_iter(rows);
        for (name, value) in &self.filters {
            let read = field::<T>(name)?;
            rows.retain(|row| read(row).is(value));
        }
        if let Some(wanted) = self.search.as_deref().map(str::to_lowercase) {
            let holds =
                |cell: Cell| matches!(cell, Cell::Text(text) if text.to_lowercase().contains(&wanted));
            rows.retain(|row| T::NAMES.iter().any(|(_, read)| holds(read(row))));
        }
        let sort = self.sort.as_deref().filter(|sort| !sort.is_empty());
        let first = sort.map(|sort| field::<T>(sort.strip_prefix('-').unwrap_or(sort))).transpose()?;
        let descending = sort.is_some_and(|sort| sort.starts_with('-'));
        rows.sort_unstable_by(|a, b| {
            let (low, high) = if descending { (b, a) } else { (a, b) };
            let chosen = first.iter().map(|read| read(low).partial_cmp(&read(high)));
            let by_name = T::NAMES.iter().map(|(_, read)| read(a).partial_cmp(&read(b)));
            chosen.chain(by_name).flatten().find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
        });
        Ok(rows)
    }
}
