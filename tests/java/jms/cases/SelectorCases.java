package cases;

import java.util.ArrayList;
import java.util.List;
import javax.jms.*;
import kit.Draft;
import kit.Fixture;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.command.ConsumerId;
import org.apache.activemq.command.ConsumerInfo;
import org.apache.activemq.command.SessionId;

/** The SQL-92 subset of JMS selectors. */
public class SelectorCases extends Fixture {
    private record Rule(String selector, MessageConsumer subscriber, String[] matches) {}

    private final List<Rule> rules = new ArrayList<>();
    private Session subscribers;

    public void comparisonAcrossNumericTypes() throws Exception {
        selects("n = 5", "byte", "long", "double");
        selects("n > 5", "float");
        selects("n <= 5.0 AND n >= 5", "byte", "long", "double");
        selects("n = '5'", "string");
        among(msg("byte").with("n", (byte) 5), msg("long").with("n", 5L), msg("double").with("n", 5.0),
                msg("float").with("n", 5.5f), msg("string").with("n", "5"));
    }

    public void threeValuedLogic() throws Exception {
        selects("n > 1", "two");
        selects("NOT (n > 1)", "one");
        selects("n > 1 OR flag", "two", "absent");
        selects("NOT (n > 1 AND flag)", "one", "two");
        selects("NOT (n > 1 AND NOT flag)", "one", "absent");
        selects("n IS NULL", "absent");
        selects("n IS NOT NULL", "one", "two");
        among(msg("one").with("n", 1).with("flag", false), msg("two").with("n", 2).with("flag", false),
                msg("absent").with("flag", true));
    }

    public void like() throws Exception {
        selects("s LIKE 'a_c'", "abc", "a_c", "a.c");
        selects("s LIKE 'a%c'", "abc", "a_c", "a.c", "ac");
        selects("s LIKE 'a.c'", "a.c");
        selects("s LIKE 'a!_c' ESCAPE '!'", "a_c");
        selects("s LIKE '%!%' ESCAPE '!'", "50%");
        selects("s NOT LIKE 'a%'", "ABC", "50%");
        among(s("abc"), s("a_c"), s("a.c"), s("ac"), s("ABC"), s("50%"), msg("absent"));
    }

    public void in() throws Exception {
        selects("s IN ('uk', 'it''s')", "uk", "it's");
        selects("s NOT IN ('uk', 'it''s')", "UK");
        among(s("uk"), s("UK"), s("it's"), msg("absent"));
    }

    public void between() throws Exception {
        selects("n BETWEEN 2 AND 4", "2", "4");
        selects("n NOT BETWEEN 2 AND 4", "1", "5");
        among(n(1), n(2), n(4), n(5), msg("absent"));
    }

    public void arithmeticAndPrecedence() throws Exception {
        selects("n + 2 * 3 = 10", "4");
        selects("(n + 2) * 3 = 9", "1");
        selects("-n < -4", "5");
        selects("n / 2.0 = 2.5", "5");
        selects("n - 1 - 1 = 0", "2");
        selects("n = 1 or n = 2 and n = 4", "1");
        selects("n * 10 = 4E1", "4");
        among(n(1), n(2), n(4), n(5), msg("absent"));
    }

    public void headers() throws Exception {
        selects("JMSPriority > 6", "urgent");
        selects("JMSType = 'invoice'", "typed");
        selects("JMSCorrelationID = 'c-1'", "correlated");
        selects("JMSDeliveryMode = 'NON_PERSISTENT'", "fleeting");
        selects("JMSXGroupID = 'g' AND JMSTimestamp > 0 AND JMSMessageID LIKE 'ID:%'", "grouped");
        among(msg("urgent").priority(9), msg("typed").with("JMSType", "invoice"), msg("fleeting").nonPersistent(),
                msg("correlated").with("JMSCorrelationID", "c-1"), msg("grouped").group("g"));
    }

    public void queueKeepsWhatDoesNotMatch() throws Exception {
        send(queue, n(1), n(2), n(3), n(4));
        expectOnly(session(AUTO).createConsumer(queue, "n = 2 OR n = 4"), "2", "4");
        expectQueue(queue, "1", "3");
    }

    public void invalidIsRefusedByTheBroker() throws Exception {
        subscribeUnchecked("n = 1");
        for (String selector : List.of("n = = 1", "s = 'open", "(n = 1", "s LIKE 5", "n BETWEEN 1")) {
            refused(InvalidSelectorException.class, () -> subscribeUnchecked(selector));
        }
    }

    public void departuresFromTheSpecification() throws Exception {
        selects("n / 2 = 2.5 AND n % 2 = 1", "5", "byte");
        selects("NOT n = 5");
        selects("n <> missing", "5", "byte");
        selects("5 = n", "5");
        selects("NOT (n = '5')", "5", "byte");
        selects("'#' + n = '#5' /* comment */", "5", "byte");
        selects("convert_string_expressions:n = '05'", "5", "byte");
        among(n(5), msg("byte").with("n", (byte) 5), msg("absent"));
    }

    public void correlationIdPicksOneReply() throws Exception {
        for (String body : numbers(0, 20)) {
            send(queue, msg(body).with("JMSCorrelationID", "c" + body));
        }
        Session session = session(AUTO);
        for (String body : List.of("19", "0", "7")) {
            MessageConsumer consumer = session.createConsumer(queue, "JMSCorrelationID = 'c" + body + "'");
            expectDelivery(consumer, body, 1);
            consumer.close();
        }
    }

    public void returnedMessageFindsAnotherSelector() throws Exception {
        send(queue, n(1), n(2));
        Session session = session(CLIENT);
        expect(session.createConsumer(queue, "n = 1"), "1");
        MessageConsumer heir = session(AUTO).createConsumer(queue, "n < 3");
        expect(heir, "2");
        disconnect(session);
        expectDelivery(heir, "1", 2);
    }

    public void redeliveryChangesWhoSelectsAMessage() throws Exception {
        MessageConsumer retrier = session(AUTO).createConsumer(queue, "JMSRedelivered AND JMSXDeliveryCount = 2");
        send(queue, "job");
        expectNothing(retrier);
        Session session = session(CLIENT);
        expect(session.createConsumer(queue, "NOT JMSRedelivered"), "job");
        disconnect(session);
        expectDelivery(retrier, "job", 2);
    }

    public void deadLetterIsSelectedByItsFormerQueueAndCause() throws Exception {
        send(queue, "poison");
        Session session = session(TX, redeliveries(0));
        expect(session.createConsumer(queue), "poison");
        session.rollback();
        String selector = "JMSDestination = '" + queue + "' AND dlqDeliveryFailureCause IS NOT NULL";
        expect(session(AUTO).createConsumer(session.createQueue("ActiveMQ.DLQ"), selector), "poison");
    }

    public void wildcardConsumerSelectsByDestination() throws Exception {
        send(queue("jobs.a"), "a");
        send(queue("jobs.b"), "b");
        expectOnly(session(AUTO).createConsumer(queue("jobs.*"), "JMSDestination LIKE 'queue://%.b'"), "b");
    }

    /** Goes round createConsumer, where the client would refuse a bad selector itself. */
    private void subscribeUnchecked(String selector) throws JMSException {
        ActiveMQConnection connection = connectionOf(session(AUTO));
        SessionId firstSession = new SessionId(connection.getConnectionInfo().getConnectionId(), 1);
        ConsumerInfo info = new ConsumerInfo(new ConsumerId(firstSession, 1));
        info.setDestination(queue);
        info.setSelector(selector);
        connection.syncSendPacket(info);
    }

    private static Draft s(String value) {
        return msg(value).with("s", value);
    }

    private static Draft n(int value) {
        return msg(String.valueOf(value)).with("n", value);
    }

    private void selects(String selector, String... matches) throws JMSException {
        if (subscribers == null) {
            subscribers = session(AUTO);
        }
        rules.add(new Rule(selector, subscribers.createConsumer(topic, selector), matches));
    }

    /** Publishes the messages and checks every rule. */
    private void among(Draft... messages) throws Exception {
        send(topic, messages);
        Thread.sleep(QUIET);
        for (Rule rule : rules) {
            List<String> got = new ArrayList<>();
            for (Message m; (m = rule.subscriber.receive(got.size() < rule.matches.length ? PATIENCE : 1)) != null; ) {
                got.add(text(m));
            }
            same(rule.selector, List.of(rule.matches), got);
        }
    }
}
