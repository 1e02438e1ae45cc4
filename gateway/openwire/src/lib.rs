//! OpenWire, the protocol of ActiveMQ Classic clients.
