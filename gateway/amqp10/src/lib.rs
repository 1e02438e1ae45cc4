//! AMQP 1.0 with ActiveMQ Classic's addresses.
