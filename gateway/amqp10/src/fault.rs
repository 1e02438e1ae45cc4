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

#[cfg(test)]
mod tests {
    use fe2o3_amqp_types::definitions::{ConnectionError, LinkError, SessionError};
    use fe2o3_amqp_types::performatives::Close;
    use fe2o3_amqp_types::sasl::{SaslCode, SaslOutcome};

    use super::*;
    use crate::frame::Output;

    const SYMBOL: u8 = 0xA3;
    const UBYTE: u8 = 0x50;

    #[test]
    fn a_condition_is_written_as_the_specifications_symbol() {
        let conditions: [(ErrorCondition, &str); 17] = [
            (AmqpError::DecodeError.into(), "amqp:decode-error"),
            (AmqpError::IllegalState.into(), "amqp:illegal-state"),
            (AmqpError::InvalidField.into(), "amqp:invalid-field"),
            (AmqpError::NotAllowed.into(), "amqp:not-allowed"),
            (AmqpError::NotFound.into(), "amqp:not-found"),
            (AmqpError::NotImplemented.into(), "amqp:not-implemented"),
            (AmqpError::ResourceLimitExceeded.into(), "amqp:resource-limit-exceeded"),
            (AmqpError::ResourceLocked.into(), "amqp:resource-locked"),
            (AmqpError::UnauthorizedAccess.into(), "amqp:unauthorized-access"),
            (ConnectionError::ConnectionForced.into(), "amqp:connection:forced"),
            (ConnectionError::FramingError.into(), "amqp:connection:framing-error"),
            (LinkError::MessageSizeExceeded.into(), "amqp:link:message-size-exceeded"),
            (LinkError::TransferLimitExceeded.into(), "amqp:link:transfer-limit-exceeded"),
            (SessionError::HandleInUse.into(), "amqp:session:handle-in-use"),
            (SessionError::UnattachedHandle.into(), "amqp:session:unattached-handle"),
            (TransactionError::Rollback.into(), "amqp:transaction:rollback"),
            (TransactionError::UnknownId.into(), "amqp:transaction:unknown-id"),
        ];
        for (condition, name) in conditions {
            let mut output = Output::default();
            output.frame(0, &Close { error: Some(Fault::new(condition, "why").into()) });
            let fields = [&[SYMBOL, name.len() as u8], name.as_bytes(), b"\xA1\x03why"].concat();
            assert!(output.unwritten().ends_with(&fields), "{name}: {:x?}", output.unwritten());
        }
    }

    #[test]
    fn a_sasl_outcome_has_the_specifications_code() {
        for (code, number) in [(SaslCode::Ok, 0), (SaslCode::Auth, 1)] {
            let mut output = Output::default();
            output.sasl(&SaslOutcome { code, additional_data: None });
            assert_eq!(
                output.unwritten(),
                [0, 0, 0, 16, 2, 1, 0, 0, 0, 0x53, 0x44, 0xC0, 3, 1, UBYTE, number]
            );
        }
    }
}
