package cases;

import javax.jms.*;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/** A one-way bridge from A to B for "shared" names but "shared.secret", for virtual topics, and for "always". */
public class ScopeCases extends Network {
    public void onlyIncludedQueuesThatAreNotExcludedCross() throws Exception {
        MessageConsumer remote = at(B).createConsumer(queue(">"));
        for (String name : new String[] {"private", "shared.secret", "shared.news"}) {
            send(queue(name), name);
        }
        expectOnly(remote, "shared.news");
        awaitDepth(A, queue("private"), 1);
        awaitDepth(A, queue("shared.secret"), 1);
    }

    public void onlyIncludedTopicsThatAreNotExcludedCross() throws Exception {
        MessageConsumer remote = at(B).createConsumer(topic(">"));
        MessageConsumer durable = subscriberAt(B).createDurableSubscriber(topic(">"), "s");
        awaitNews(A, B);
        for (String name : new String[] {"private", "shared.secret", "shared.news"}) {
            send(topic(name), name);
        }
        expectOnly(remote, "shared.news");
        expectOnly(durable, "shared.news");
    }

    public void staticQueueCrossesWithoutAConsumer() throws Exception {
        send(queue("always"), numbers(0, 5));
        awaitDepth(B, queue("always"), 5);
        awaitDepth(A, queue("always"), 0);
    }

    public void nothingGoesAgainstTheDirection() throws Exception {
        MessageConsumer local = consumer(queue("shared.news"));
        send(at(B), queue("shared.news"), "stays");
        expectNothing(local);
        awaitDepth(B, queue("shared.news"), 1);
    }

    public void forwardedTopicFeedsVirtualQueuesThatAreNotBridged() throws Exception {
        Topic source = new ActiveMQTopic("VirtualTopic." + id);
        MessageConsumer group = at(B).createConsumer(new ActiveMQQueue("Consumer.g.VirtualTopic." + id));
        MessageConsumer subscriber = at(B).createConsumer(source);
        awaitNews(A, B);
        send(source, numbers(0, 5));
        expectOnly(subscriber, numbers(0, 5));
        expectOnly(group, numbers(0, 5));
    }
}
