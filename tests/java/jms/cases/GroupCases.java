package cases;

import java.util.HashSet;
import java.util.List;
import java.util.Set;
import javax.jms.*;
import kit.Fixture;

/** Message groups (JMSXGroupID). */
public class GroupCases extends Fixture {
    public void groupsStickAndSpread() throws Exception {
        MessageConsumer[] consumers = {consumer(queue), consumer(queue)};
        for (int i = 0; i < 30; i++) {
            send(queue, msg(String.valueOf(i)).group("g" + i % 5));
        }
        Set<Integer> owned = new HashSet<>();
        for (List<String> share : expectShared(numbers(0, 30), consumers)) {
            check(!share.isEmpty(), "one consumer got every group");
            share.stream().map(body -> Integer.parseInt(body) % 5).distinct()
                    .forEach(group -> check(owned.add(group), "group g" + group + " went to both consumers"));
        }
    }

    public void groupWaitsForItsBusyOwner() throws Exception {
        MessageConsumer owner = consumer(queue, prefetch(1));
        send(queue, msg("a").group("g"));
        expectBuffered(owner, 1);
        MessageConsumer other = consumer(queue);
        send(queue, msg("b").group("g"), msg("c").group("g"), msg("free"));
        expectOnly(other, "free");
        expect(owner, "a", "b", "c");
    }

    public void negativeSequenceClosesTheGroup() throws Exception {
        MessageConsumer owner = consumer(queue);
        send(queue, msg("a").group("g").with("JMSXGroupSeq", 1));
        same("JMSXGroupSeq", 1, expect(owner, "a").getIntProperty("JMSXGroupSeq"));
        MessageConsumer preferred = consumer(queue("queue?consumer.priority=10"));
        send(queue, msg("b").group("g"), msg("last").group("g").with("JMSXGroupSeq", -1));
        expect(owner, "b", "last");
        send(queue, msg("reopened").group("g"), msg("c").group("g"));
        expect(preferred, "reopened", "c");
    }

    public void groupMovesWhenItsOwnerCloses() throws Exception {
        Session session = session(CLIENT);
        MessageConsumer owner = session.createConsumer(queue);
        send(queue, msg("a").group("g"));
        Message first = expect(owner, "a");
        check(startsGroup(first), "the first message lacks JMSXGroupFirstForConsumer");
        first.acknowledge();
        MessageConsumer heir = consumer(queue);
        send(queue, msg("b").group("g"), msg("c").group("g"));
        check(!startsGroup(expect(owner, "b")), "a later message has JMSXGroupFirstForConsumer");
        disconnect(session);
        check(startsGroup(expect(heir, "b")), "the heir's first message lacks JMSXGroupFirstForConsumer");
        expectOnly(heir, "c");
    }

    public void rollbackKeepsTheGroupWithItsOwner() throws Exception {
        Session session = session(TX);
        MessageConsumer owner = session.createConsumer(queue);
        send(queue, msg("a").group("g"));
        expect(owner, "a");
        MessageConsumer other = consumer(queue("queue?consumer.priority=10"));
        session.rollback();
        send(queue, msg("b").group("g"));
        expectDelivery(owner, "a", 2);
        expectDelivery(owner, "b", 1);
        session.commit();
        expectNothing(other);
    }

    public void heirOfACrashedOwnerGetsTheGroupInOrder() throws Exception {
        Session session = session(TX, prefetch(2));
        MessageConsumer owner = session.createConsumer(queue);
        for (String body : numbers(0, 8)) {
            send(queue, msg(body).group("g"));
        }
        expect(owner, "0");
        MessageConsumer heir = consumer(queue);
        expectNothing(heir);
        kill(session);
        expectDelivery(heir, "0", 2);
        expectOnly(heir, numbers(1, 8));
    }

    public void poisonDoesNotStopTheGroup() throws Exception {
        send(queue, traced("poison").group("g"), traced("next").group("g"));
        Session session = session(TX, prefetch(1), redeliveries(0));
        MessageConsumer owner = session.createConsumer(queue);
        expect(owner, "poison");
        session.rollback();
        expectDelivery(owner, "next", 1);
        session.commit();
        same("JMSXGroupID", "g", expect(deadLetters(), "poison").getStringProperty("JMSXGroupID"));
    }

    public void ownerIsChosenAmongMatchingSelectors() throws Exception {
        MessageConsumer red = session(AUTO).createConsumer(queue, "colour = 'red'");
        MessageConsumer blue = session(AUTO).createConsumer(queue, "colour = 'blue'");
        send(queue, msg("b1").group("b").with("colour", "blue"), msg("r1").group("r").with("colour", "red"),
                msg("b2").group("b").with("colour", "blue"));
        expect(blue, "b1", "b2");
        expectOnly(red, "r1");
    }

    public void messageThatItsOwnerDoesNotSelectWaitsForAnHeir() throws Exception {
        Session session = session(AUTO);
        MessageConsumer owner = session.createConsumer(queue, "n = 1");
        send(queue, msg("1").group("g").with("n", 1));
        expect(owner, "1");
        MessageConsumer heir = consumer(queue);
        send(queue, msg("2").group("g").with("n", 2));
        expectNothing(heir, owner);
        disconnect(session);
        expectOnly(heir, "2");
    }

    public void pullingConsumersKeepTheirGroups() throws Exception {
        MessageConsumer first = consumer(queue, prefetch(0));
        MessageConsumer second = consumer(queue, prefetch(0));
        send(queue, msg("a1").group("a"), msg("a2").group("a"), msg("b1").group("b"));
        expect(first, "a1");
        expectOnly(second, "b1");
        expectOnly(first, "a2");
    }

    private static boolean startsGroup(Message message) throws JMSException {
        return message.getBooleanProperty("JMSXGroupFirstForConsumer");
    }
}
