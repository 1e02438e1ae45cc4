//! The Java exception that a client is to throw for each refusal.

use ferrymq_core::Refusal;

use crate::codec::{Exception, Offer};

const XA_RBROLLBACK: i32 = 100;
const XAER_RMERR: i32 = -3;
const XAER_NOTA: i32 = -4;
const XAER_PROTO: i32 = -6;

/// Where a client's JMS classes are. It can only throw a class that it has.
#[derive(Clone, Copy)]
pub(super) struct JmsPackage(&'static str);

impl JmsPackage {
    pub fn of(client: &Offer) -> Self {
        let major =
            client.provider_version.as_ref().and_then(|version| version.split('.').next()?.parse().ok());
        Self(if major >= Some(6_u32) { "jakarta.jms" } else { "javax.jms" })
    }

    pub fn exception(self, refusal: &Refusal) -> Exception {
        let class = match refusal {
            Refusal::Denied(reason) => return security_exception(reason),
            Refusal::ClientIdInUse { .. } => "InvalidClientIDException",
            Refusal::InvalidDestination(_) | Refusal::Unroutable(_) | Refusal::Locked(_) => {
                "InvalidDestinationException"
            }
            Refusal::InvalidSelector(_) => "InvalidSelectorException",
            Refusal::InvalidMessage(_) => "MessageFormatException",
            Refusal::Full { .. } | Refusal::OverLimit(_) => "ResourceAllocationException",
            Refusal::IllegalState(_) => "IllegalStateException",
            Refusal::RolledBack(_) => "TransactionRolledBackException",
            Refusal::InUse(_) | Refusal::Forbidden(_) | Refusal::UnknownTransaction => "JMSException",
        };
        Exception { class: Some(format!("{}.{class}", self.0)), message: Some(refusal.to_string()) }
    }
}

/// The client turns it into a `JMSSecurityException`.
pub(super) fn security_exception(reason: impl ToString) -> Exception {
    Exception { class: Some("java.lang.SecurityException".to_owned()), message: Some(reason.to_string()) }
}

/// The client finds the error code at the end of the text.
pub(super) fn xa_exception(refusal: &Refusal) -> Exception {
    let code = match refusal {
        Refusal::RolledBack(_) => XA_RBROLLBACK,
        Refusal::UnknownTransaction => XAER_NOTA,
        Refusal::IllegalState(_) => XAER_PROTO,
        _ => XAER_RMERR,
    };
    Exception {
        class: Some("javax.transaction.xa.XAException".to_owned()),
        // Short enough that the code is never cut off.
        message: Some(format!("{:.4096} xaErrorCode:{code}", refusal.to_string())),
    }
}
