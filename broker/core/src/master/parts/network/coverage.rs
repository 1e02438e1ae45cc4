//! Which destinations a bridge carries.

use crate::Destination;
use crate::bridge::Scope;

#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// `None` for everything.
    include: Option<Vec<Destination>>,
    exclude: Vec<Destination>,
}

impl From<&Scope> for Coverage {
    fn from(scope: &Scope) -> Self {
        let read = |patterns: &[_]| patterns.iter().cloned().flat_map(Destination::try_from).collect();
        Self {
            include: (!scope.include.is_empty()).then(|| read(&scope.include)),
            exclude: read(&scope.exclude),
        }
    }
}

impl Coverage {
    /// Temporary destinations are always carried, and advisories never.
    pub fn carries(&self, destination: &Destination) -> bool {
        let any = |patterns: &Vec<Destination>| patterns.iter().any(|pattern| pattern.matches(destination));
        destination.kind.is_temporary()
            || (!destination.is_advisory() && self.include.as_ref().is_none_or(any) && !any(&self.exclude))
    }

    /// Whether it may carry something of what a consumer of this name or pattern wants.
    pub fn may_serve(&self, wanted: &Destination) -> bool {
        wanted.is_pattern() || self.carries(wanted)
    }
}
