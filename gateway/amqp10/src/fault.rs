//! What the peer is told when something is refused: one of the specification's conditions, and why.

use fe2o3_amqp_types::definitions::{AmqpError, Error, ErrorCondition};
use fe2o3_amqp_types::transaction::TransactionError;
use ferrymq_core::Refusal;

/// A description may quote what the peer sent, and must fit the smallest frame that a peer may ask for.
const DESCRIPTION_BYTES_MAX: usize = 360;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", description.replace(char::is_control, " "))]
pub struct Fault {
    pub condition: ErrorCondition,
    pub description: String,
}

impl Fault {
    pub(crate) fn new(condition: impl Into<ErrorCondition>, description: impl Into<String>) -> Self {
        let mut description = description.into();
        let end = (0..=DESCRIPTION_BYTES_MAX).rfind(|&at| description.is_char_boundary(at));
        description.truncate(end.unwrap_or(0));
        Self { condition: condition.into(), description }
    }

    pub(crate) fn undecodable(description: impl Into<String>) -> Self {
        Self::new(AmqpError::DecodeError, description)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self { condition: fault.condition, description: Some(fault.description), info: None }
    }
}

/// Qpid JMS picks its exceptions by these.
impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let condition: ErrorCondition = match refusal {
            Refusal::Denied(_) => AmqpError::UnauthorizedAccess.into(),
            Refusal::InvalidDestination(_) | Refusal::Unroutable(_) => AmqpError::NotFound.into(),
            Refusal::ClientIdInUse { .. } | Refusal::InvalidSelector(_) | Refusal::InvalidMessage(_) => {
                AmqpError::InvalidField.into()
            }
            Refusal::Full { .. } | Refusal::OverLimit(_) => AmqpError::ResourceLimitExceeded.into(),
            Refusal::InUse(_) | Refusal::Locked(_) => AmqpError::ResourceLocked.into(),
            Refusal::Forbidden(_) => AmqpError::NotAllowed.into(),
            Refusal::IllegalState(_) => AmqpError::IllegalState.into(),
            Refusal::RolledBack(_) => TransactionError::Rollback.into(),
            Refusal::UnknownTransaction => TransactionError::UnknownId.into(),
        };
        Self::new(condition, refusal.to_string())
    }
}
