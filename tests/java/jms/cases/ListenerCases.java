package cases;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import javax.jms.*;
import kit.Fixture;

/** Messages that are pushed to the application, by a session or by an application server's pool. */
public class ListenerCases extends Fixture {
    private final BlockingQueue<Message> heard = new LinkedBlockingQueue<>();

    public void throwingListenerIsRetriedAndThenDeadLetters() throws Exception {
        Session session = session(AUTO, redeliveries(1));
        session.createConsumer(queue).setMessageListener(message -> {
            heard.add(message);
            throw new IllegalArgumentException("cannot cope");
        });
        send(queue, traced("poison"));
        expectHeard("poison", "poison");
        expectOnly(deadLetters(), "poison");
        disconnect(session);
        expectQueue(queue);
    }

    public void lazyAcknowledgementKeepsATopicFlowing() throws Exception {
        session(Session.DUPS_OK_ACKNOWLEDGE, prefetch(4)).createConsumer(topic).setMessageListener(heard::add);
        fill(topic, numbers(0, 50));
        expectHeard(numbers(0, 50));
    }

    public void stoppedConnectionResumesInOrder() throws Exception {
        Session session = session(AUTO, prefetch(2));
        session.createConsumer(queue).setMessageListener(heard::add);
        connectionOf(session).stop();
        send(queue, numbers(0, 6));
        connectionOf(session).start();
        expectHeard(numbers(0, 6));
    }

    /** How a resource adapter feeds message-driven beans. */
    public void serverSessionPool() throws Exception {
        Session session = session(AUTO);
        session.setMessageListener(heard::add);
        ServerSession inline = new ServerSession() {
            @Override
            public Session getSession() {
                return session;
            }

            @Override
            public void start() {
                session.run();
            }
        };
        connectionOf(session).createConnectionConsumer(queue, null, () -> inline, 2);
        send(queue, numbers(0, 10));
        expectHeard(numbers(0, 10));
        disconnect(session);
        expectQueue(queue);
    }

    private void expectHeard(String... bodies) throws Exception {
        List<String> got = new ArrayList<>();
        for (Message m; (m = heard.poll(got.size() < bodies.length ? PATIENCE : QUIET, TimeUnit.MILLISECONDS)) != null; ) {
            got.add(text(m));
        }
        same("heard", List.of(bodies), got);
    }
}
