//! Lists every element and attribute that nobody has taken, with what to do in its place where that is known.

use super::xml::{Element, Tree};

/// The namespace of a schema's location and the like.
const SCHEMA: &str = "http://www.w3.org/2001/XMLSchema-instance";

/// Names, and what to know about them.
const ADVICE: [(&str, &str); 22] = [
    (
        "persistenceAdapter persistenceFactory dataDirectory",
        "choose a data_dir and a mode in [ha], and move the backlog with `ferrymq migrate messages`",
    ),
    (
        "managementContext useJmx",
        "there is no JMX; the HTTP port has Jolokia, and asks for a login once a user has a role",
    ),
    ("sslContext", "FerryMQ takes PEM files, in [tls]"),
    (
        "import",
        "the file that it names is not read; the console is on 127.0.0.1:8161, and asks for a login once a user has a role",
    ),
    ("memoryLimit", "a backlog costs disk, not memory; max_bytes limits a queue"),
    (
        "producerFlowControl sendFailIfNoSpace sendFailIfNoSpaceAfterTimeout",
        "producers wait at a limit, unless when_full says otherwise",
    ),
    ("percentOfJvmHeap percentLimit", "give a size in [limits]"),
    (
        "queuePrefetch topicPrefetch durableTopicPrefetch queueBrowserPrefetch",
        "clients choose their prefetch, and max_prefetch caps it",
    ),
    (
        "redeliveryPlugin",
        "what a client gives up on is dead-lettered at once; max_deliveries and redelivery_delay cover consumers that close",
    ),
    ("discardingDLQBrokerPlugin", "dead letters are kept, unless a policy has dead_letter.discard = true"),
    ("statisticsBrokerPlugin", "the HTTP port has the figures"),
    ("runtimeConfigurationPlugin", "a node reloads its file by itself"),
    ("schedulerSupport", "the scheduler is always on"),
    ("advisorySupport", "the usual advisories are always on"),
    ("persistent", "persistent messages always go to disk"),
    ("destinations", "a queue is made on first use, or with `ferrymq queue create`"),
    ("subscriptionRecoveryPolicy", "a new subscriber gets no earlier messages"),
    ("expiration", "dead letters do not expire"),
    (
        "tempDestinationAuthorizationEntry",
        "anybody may make a temporary destination or send to one, and only its connection reads it",
    ),
    ("messageAuthorizationPolicy", "whoever may read a destination gets all its messages"),
    ("populateJMSXUserID useAuthenticatedPrincipalForJMSXUserID", "JMSXUserID is whatever the sender says"),
    ("broker", "convert each broker from a file of its own"),
];

fn not_carried_over(name: &str) -> String {
    let advice = ADVICE.iter().find(|(names, _)| names.split(' ').any(|one| one == name));
    format!("is not carried over{}", advice.map(|(_, advice)| format!(": {advice}")).unwrap_or_default())
}

pub fn report(tree: &Tree) {
    for element in tree.root().all_below() {
        if element.is_taken("") {
            // An id only names a bean.
            let settings =
                element.node.attributes().filter(|it| it.namespace() != Some(SCHEMA) && it.name() != "id");
            for name in settings.map(|it| it.name()).filter(|name| !element.is_taken(name)) {
                element.report_on(name, not_carried_over(name));
            }
        } else if element.node.parent_element().is_some_and(|node| Element { node, tree }.is_taken("")) {
            whole(element);
        }
    }
}

/// With all that is in it.
fn whole(element: Element) {
    let telling = ["class", "resource", "name"].into_iter().find_map(|name| element.node.attribute(name));
    let inner = element.children().next().map(Element::name).filter(|inner| *inner != element.name());
    let detail = telling.or(inner).map(|detail| format!(" ({detail})")).unwrap_or_default();
    let text = format!("<{}>{detail} {}", element.name(), not_carried_over(element.name()));
    let hides_security = element.all_below().any(|below| {
        let names = below.node.attributes().map(|it| it.name()).chain([below.name()]);
        names.chain(below.node.attribute("name")).any(super::xml::is_about_security)
    });
    if hides_security || telling == Some("plugins") {
        element.report_security(text)
    } else {
        element.report(text)
    }
}
