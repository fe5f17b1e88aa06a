package rowtailor;

import io.debezium.config.CommonConnectorConfig;
import io.debezium.config.Configuration;
import io.debezium.connector.binlog.BinlogConnector;
import io.debezium.connector.common.CdcSourceTaskContext;
import io.debezium.connector.mariadb.MariaDbConnector;
import io.debezium.connector.mariadb.MariaDbConnectorConfig;
import io.debezium.connector.mariadb.MariaDbConnectorTask;
import io.debezium.connector.mariadb.MariaDbDatabaseSchema;
import io.debezium.connector.mariadb.MariaDbOffsetContext;
import io.debezium.connector.mariadb.MariaDbPartition;
import io.debezium.connector.mariadb.jdbc.MariaDbConnection;
import io.debezium.connector.mariadb.jdbc.MariaDbConnectionConfiguration;
import io.debezium.connector.mariadb.jdbc.MariaDbValueConverters;
import io.debezium.pipeline.ChangeEventSourceCoordinator;
import io.debezium.relational.CustomConverterRegistry;
import io.debezium.relational.TableId;
import io.debezium.service.spi.ServiceRegistry;
import io.debezium.spi.topic.TopicNamingStrategy;

/** As ExactMySqlConnector. It is compiled apart, since its jar is fetched only for MariaDB. */
public final class ExactMariaDbConnector extends MariaDbConnector implements MySqlRows.Connector {
    static {
        MariaDbDriver.register();
    }

    @Override
    public Class<Task> taskClass() {
        return Task.class;
    }

    @Override
    @SuppressWarnings("unchecked")
    public MySqlRows.Parts parts(Configuration settings) {
        Task task = new Task();
        var context = task.preStart(settings);
        var config = (MariaDbConnectorConfig) context.getConfig();
        ServiceRegistry services = config.getServiceRegistry();
        task.registerServiceProviders(services);
        var values = new MariaDbValueConverters(
                config.getDecimalMode(), config.getTemporalPrecisionMode(), config.getBigIntUnsignedHandlingMode().asBigIntUnsignedMode(),
                config.binaryHandlingMode(), each -> each, config.getEventConvertingFailureHandlingMode(), services);
        TopicNamingStrategy<TableId> topics = config.getTopicNamingStrategy(MariaDbConnectorConfig.TOPIC_NAMING_STRATEGY);
        return new MySqlRows.Parts(
                config, values,
                () -> new MariaDbDatabaseSchema(config, values, topics, config.schemaNameAdjuster(), false, services.getService(CustomConverterRegistry.class), context),
                topics, MariaDbOffsetContext.initial(config), () -> new MariaDbConnection(new MariaDbConnectionConfiguration(settings), null));
    }

    public static final class Task extends MariaDbConnectorTask {
        /** ConnectorDiscriminator looks the class up in Debezium's own loader, which lacks this one. */
        @Override
        public CdcSourceTaskContext<? extends CommonConnectorConfig> preStart(Configuration config) {
            return super.preStart(config.edit().with("connector.class", BinlogConnector.class.getName()).build());
        }

        @Override
        protected void registerServiceProviders(ServiceRegistry registry) {
            super.registerServiceProviders(registry);
            MySqlConverters.registerIn(registry, true);
        }

        @Override
        public ChangeEventSourceCoordinator<MariaDbPartition, MariaDbOffsetContext> start(Configuration config) {
            return BinlogReader.attach(config, () -> super.start(config));
        }
    }
}
