import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import org.apache.activemq.ScheduledMessage;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;

/** Makes the message of a send step, and describes a received one in words that do not depend on the broker or the run. */
final class Messages {
    static final long DELAY_MS = 50;
    /** FerryMQ stores a message of this size in several pieces. */
    private static final int LARGE_BODY_BYTES = 600_000;

    private Messages() {}

    static Message make(Session session, Step send) throws JMSException {
        int number = send.number("n", 0);
        int size = send.target() == Target.TIGHT ? Target.TIGHT_BODY_BYTES : send.has("large") ? LARGE_BODY_BYTES : 8;
        Message message = session.createTextMessage("%07d ".formatted(number).repeat(size / 8));
        message.setIntProperty("n", number);
        if (send.has("color")) {
            message.setStringProperty("color", send.get("color"));
        }
        if (send.has("group")) {
            message.setStringProperty("JMSXGroupID", send.get("group"));
            message.setIntProperty("JMSXGroupSeq", send.number("seq", 0));
        }
        if (send.has("delayed")) {
            message.setLongProperty(ScheduledMessage.AMQ_SCHEDULED_DELAY, DELAY_MS);
        }
        return message;
    }

    /** The message's number, and how often it was delivered before. */
    static String brief(Message message) throws JMSException {
        int redeliveries = ((ActiveMQMessage) message).getRedeliveryCounter();
        return "m" + message.getIntProperty("n") + (redeliveries == 0 ? "" : "(redelivered " + redeliveries + ")");
    }

    /** The same, with its destination, its headers and a digest of its body. */
    static String full(Message received) throws JMSException {
        ActiveMQMessage message = (ActiveMQMessage) received;
        String body = ((TextMessage) message).getText();
        return brief(message)
                + " of " + lastSegment(message.getDestination())
                + (message.getOriginalDestination() == null ? "" : " first " + lastSegment(message.getOriginalDestination()))
                + (message.isPersistent() ? "" : " transient")
                + (message.getPriority() == Message.DEFAULT_PRIORITY ? "" : " priority=" + message.getPriority())
                + (message.getExpiration() == 0 ? "" : " expires")
                + (message.getGroupID() == null ? "" : " group=" + message.getGroupID() + " seq=" + message.getGroupSequence())
                + (message.getBooleanProperty("JMSXGroupFirstForConsumer") ? " first-of-group" : "")
                + (message.propertyExists("color") ? " color=" + message.getStringProperty("color") : "")
                + (message.propertyExists(ScheduledMessage.AMQ_SCHEDULED_ID) ? " scheduled" : "")
                + " body=" + body.length() + ":" + Integer.toHexString(body.hashCode());
    }

    private static String lastSegment(ActiveMQDestination destination) {
        String name = destination.getPhysicalName();
        return name.substring(name.lastIndexOf('.') + 1);
    }
}
