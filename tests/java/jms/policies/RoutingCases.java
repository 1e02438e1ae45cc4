package cases;

import javax.jms.*;
import kit.Fixture;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/** Configured routes and orders of delivery. */
public class RoutingCases extends Fixture {
    public void higherPriorityOvertakes() throws Exception {
        Queue ranked = queue("prioritized");
        send(ranked, msg("low").priority(0), msg("usual 1"), msg("high").priority(9), msg("usual 2").nonPersistent());
        expectQueue(ranked, "high", "usual 1", "usual 2", "low");
    }

    public void priorityWithASelectorAndAReturn() throws Exception {
        Queue ranked = queue("prioritized");
        send(ranked, msg("low").priority(1).with("n", 1), msg("other").priority(8), msg("high").priority(7).with("n", 1));
        Session session = session(CLIENT);
        expect(session.createConsumer(ranked, "n = 1"), "high", "low");
        disconnect(session);
        expectQueue(ranked, "other", "high", "low");
    }

    /** Classic makes a queue of that name. */
    public void sendToAWildcardIsRefusedAndTheConnectionLivesOn() throws Exception {
        refused(InvalidDestinationException.class, () -> send(queue("jobs.>"), "nowhere"));
        send(queue, "plain");
        expectQueue(queue, "plain");
    }

    public void virtualTopicUnderOtherNames() throws Exception {
        MessageConsumer first = consumer(new ActiveMQQueue("Team.A.Events." + id));
        MessageConsumer second = consumer(new ActiveMQQueue("Team.B.Events." + id));
        send(new ActiveMQTopic("Events." + id), "event");
        expect(first, "event");
        expectOnly(second, "event");
    }

    public void compositeForwardsBySelector() throws Exception {
        String mine = "kit = '" + id + "'";
        Session session = session(AUTO);
        MessageConsumer all = session.createConsumer(new ActiveMQTopic("orders.all"), mine);
        MessageConsumer large = session.createConsumer(new ActiveMQQueue("orders.large"), mine);
        send(queue("forwarded"), traced("small").with("amount", 5), traced("large").with("amount", 500));
        expect(all, "small", "large");
        expectOnly(large, "large");
        expectQueue(queue("forwarded"));
    }
}
