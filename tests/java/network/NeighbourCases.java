package cases;

import javax.jms.*;
import org.apache.activemq.advisory.AdvisorySupport;

/** Brokers A and B, with bridges both ways and the default rules. */
public class NeighbourCases extends Network {
    public void localConsumerGoesFirst() throws Exception {
        MessageConsumer remote = at(B).createConsumer(queue), local = consumer(queue);
        awaitNews(A, B);
        send(queue, numbers(0, 20));
        expect(local, numbers(0, 20));
        expectNothing(remote);
    }

    public void remoteConsumerTakesWhatALocalOneHasNoRoomFor() throws Exception {
        MessageConsumer local = session(CLIENT, prefetch(2)).createConsumer(queue);
        MessageConsumer remote = at(B).createConsumer(queue);
        send(queue, numbers(0, 10));
        expectOnly(remote, numbers(2, 10));
        expectOnly(local, "0", "1");
    }

    public void conduitForwardsOnlyWhatSomeSelectorWants() throws Exception {
        MessageConsumer red = at(B).createConsumer(queue, "colour = 'red'");
        MessageConsumer blue = at(B).createConsumer(queue, "colour = 'blue'");
        send(queue, msg("g").with("colour", "green"), msg("r").with("colour", "red"), msg("b").with("colour", "blue"));
        expectOnly(red, "r");
        expectOnly(blue, "b");
        awaitDepth(B, queue, 0);
        awaitDepth(A, queue, 1);
    }

    public void messageComesBackWhenTheConsumersLeftBehindDoNotSelectIt() throws Exception {
        at(B).createConsumer(queue, "colour = 'blue'");
        MessageConsumer leaving = at(B).createConsumer(queue, "colour = 'red'");
        send(queue, msg("r").with("colour", "red"));
        awaitDepth(B, queue, 1);
        leaving.close();
        expectOnly(consumer(queue), "r");
    }

    public void topicSelectorsHoldAcrossTheBridge() throws Exception {
        MessageConsumer small = at(B).createConsumer(topic, "n < 2"), large = at(B).createConsumer(topic, "n > 2");
        awaitNews(A, B);
        send(topic, msg("1").with("n", 1), msg("2").with("n", 2), msg("3").with("n", 3));
        expectOnly(small, "1");
        expectOnly(large, "3");
    }

    public void browserDrawsNothing() throws Exception {
        send(queue, "stays");
        check(!at(B).createBrowser(queue).getEnumeration().hasMoreElements(), "the browser saw a remote message");
        awaitNews(A, B);
        awaitDepth(A, queue, 1);
    }

    public void advisoriesStayAtTheirBroker() throws Exception {
        MessageConsumer watcher = at(B).createConsumer(AdvisorySupport.getProducerAdvisoryTopic(queue));
        awaitNews(A, B);
        send(queue, "announces a producer");
        expectNothing(watcher);
    }
}
