<?xml version="1.0" encoding="UTF-8"?>
<!-- A broker with something of everything that `ferrymq migrate config` reads. -->
<beans xmlns="http://www.springframework.org/schema/beans"
       xmlns:amq="http://activemq.apache.org/schema/core"
       xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
       xsi:schemaLocation="http://activemq.apache.org/schema/core activemq-core.xsd">

  <bean class="org.springframework.beans.factory.config.PropertyPlaceholderConfigurer">
    <property name="locations">
      <list><value>file:${activemq.conf}/site.properties</value></list>
    </property>
  </bean>

  <amq:broker xmlns="http://activemq.apache.org/schema/core" brokerName="${site}-orders"
              schedulePeriodForDestinationPurge="10000"
              populateJMSXUserID="true">
    <destinationPolicy>
      <policyMap>
        <policyEntries>
          <policyEntry queue=">" prioritizedMessages="true" memoryLimit="64mb">
            <deadLetterStrategy>
              <individualDeadLetterStrategy queuePrefix="DLQ." processExpired="false" useQueueForQueueMessages="true"/>
            </deadLetterStrategy>
          </policyEntry>
          <policyEntry queue="replies.>" gcInactiveDestinations="true" inactiveTimeoutBeforeGC="30000"/>
          <policyEntry queue="metrics.*,traces.*">
            <deadLetterStrategy><discarding/></deadLetterStrategy>
          </policyEntry>
          <!-- <policyEntry queue="retired"/> -->
          <policyEntry topic=">">
            <pendingMessageLimitStrategy>
              <constantPendingMessageLimitStrategy limit="1000"/>
            </pendingMessageLimitStrategy>
            <deadLetterStrategy>
              <sharedDeadLetterStrategy processNonPersistent="true">
                <deadLetterQueue><queue physicalName="Dead.Events"/></deadLetterQueue>
              </sharedDeadLetterStrategy>
            </deadLetterStrategy>
            <subscriptionRecoveryPolicy><lastImageSubscriptionRecoveryPolicy/></subscriptionRecoveryPolicy>
          </policyEntry>
        </policyEntries>
      </policyMap>
    </destinationPolicy>

    <destinationInterceptors>
      <virtualDestinationInterceptor>
        <virtualDestinations>
          <virtualTopic name="Orders.>" prefix="Team.*." selectorAware="true"/>
          <compositeQueue name="orders.in" forwardOnly="false">
            <forwardTo>
              <queue physicalName="orders.audit"/>
              <topic physicalName="orders.feed"/>
              <filteredDestination selector="total &gt; 1000 AND city = 'Zürich'" queue="orders.large"/>
            </forwardTo>
          </compositeQueue>
          <compositeTopic name="by.xpath">
            <forwardTo><filteredDestination selector="XPATH '//rush'" queue="rush"/></forwardTo>
          </compositeTopic>
        </virtualDestinations>
      </virtualDestinationInterceptor>
    </destinationInterceptors>

    <networkConnectors>
      <networkConnector name="to-hub" uri="masterslave:(tcp://127.0.0.5:61616,tcp://127.0.0.6:61616)" duplex="true"
                        networkTTL="3" messageTTL="-1" userName="bridge" password="${bridge.password}">
        <dynamicallyIncludedDestinations><queue physicalName="orders.>"/></dynamicallyIncludedDestinations>
        <staticallyIncludedDestinations><topic physicalName="alerts"/></staticallyIncludedDestinations>
        <excludedDestinations>
          <queue physicalName="orders.local"/>
          <topic physicalName="ActiveMQ.Advisory.>"/>
        </excludedDestinations>
      </networkConnector>
      <networkConnector uri="multicast://default"/>
    </networkConnectors>

    <persistenceAdapter><kahaDB directory="${activemq.data}/kahadb"/></persistenceAdapter>

    <plugins>
      <jaasAuthenticationPlugin configuration="orders"/>
      <statisticsBrokerPlugin/>
      <authorizationPlugin>
        <map>
          <authorizationMap>
            <authorizationEntries>
              <authorizationEntry queue=">" read="admins" write="admins" admin="admins"/>
              <authorizationEntry queue="orders.>" read="billing" write="shop, billing" admin="shop"/>
              <authorizationEntry topic="ActiveMQ.Advisory.>" read="*"/>
            </authorizationEntries>
            <tempDestinationAuthorizationEntry>
              <tempDestinationAuthorizationEntry read="shop" write="shop" admin="shop"/>
            </tempDestinationAuthorizationEntry>
          </authorizationMap>
        </map>
      </authorizationPlugin>
    </plugins>

    <systemUsage>
      <systemUsage>
        <memoryUsage><memoryUsage limit="512 mb"/></memoryUsage>
        <storeUsage><storeUsage limit="100 GB"/></storeUsage>
        <tempUsage><tempUsage limit="${temp.limit:1536m}"/></tempUsage>
      </systemUsage>
    </systemUsage>

    <transportConnectors>
      <transportConnector name="openwire" uri="nio://0.0.0.0:${port}?maximumConnections=1000&amp;wireFormat.maxFrameSize=104857600"/>
      <transportConnector name="amqp" uri="amqp://0.0.0.0:5672?maximumConnections=500&amp;wireFormat.maxFrameSize=104857600"/>
      <transportConnector name="stomp" uri="stomp+ssl://0.0.0.0:61612?needClientAuth=true&amp;transport.enabledProtocols=TLSv1.3"/>
    </transportConnectors>
  </amq:broker>
</beans>
