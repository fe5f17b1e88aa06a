package io.debezium.discriminator;

import io.debezium.annotation.ConnectorSpecific;
import io.debezium.config.Configuration;

/**
 * Stands in front of Debezium's class of this name on the class path. That one looks the connector
 * up in its own loader, so a connector that Bridge loads from further jars would fail as it starts.
 */
public final class ConnectorDiscriminator {
    private ConnectorDiscriminator() {}

    public static boolean isForCurrentConnector(Configuration config, Class<?> service) {
        ConnectorSpecific meant = service.getAnnotation(ConnectorSpecific.class);
        return meant != null && meant.connector().getName().equals(config.getString("connector.class"));
    }
}
