package rowtailor;

import io.debezium.config.Configuration;
import io.debezium.connector.mysql.MySqlConnector;
import io.debezium.connector.mysql.MySqlConnectorConfig;
import io.debezium.connector.mysql.MySqlConnectorTask;
import io.debezium.connector.mysql.MySqlDatabaseSchema;
import io.debezium.connector.mysql.MySqlOffsetContext;
import io.debezium.connector.mysql.MySqlPartition;
import io.debezium.connector.mysql.jdbc.MySqlConnection;
import io.debezium.connector.mysql.jdbc.MySqlConnectionConfiguration;
import io.debezium.connector.mysql.jdbc.MySqlValueConverters;
import io.debezium.pipeline.ChangeEventSourceCoordinator;
import io.debezium.relational.CustomConverterRegistry;
import io.debezium.relational.TableId;
import io.debezium.service.spi.ServiceRegistry;
import io.debezium.spi.topic.TopicNamingStrategy;

/** Debezium's connector, with our converters, and with BinlogReader between it and the log. */
public final class ExactMySqlConnector extends MySqlConnector implements MySqlRows.Connector {
    @Override
    public Class<Task> taskClass() {
        return Task.class;
    }

    @Override
    @SuppressWarnings("unchecked")
    public MySqlRows.Parts parts(Configuration settings) {
        Task task = new Task();
        var context = task.preStart(settings);
        var config = (MySqlConnectorConfig) context.getConfig();
        ServiceRegistry services = config.getServiceRegistry();
        task.registerServiceProviders(services);
        var values = new MySqlValueConverters(
                config.getDecimalMode(), config.getTemporalPrecisionMode(), config.getBigIntUnsignedHandlingMode().asBigIntUnsignedMode(),
                config.binaryHandlingMode(), each -> each, config.getEventConvertingFailureHandlingMode(), services);
        TopicNamingStrategy<TableId> topics = config.getTopicNamingStrategy(MySqlConnectorConfig.TOPIC_NAMING_STRATEGY);
        return new MySqlRows.Parts(
                config, values,
                () -> new MySqlDatabaseSchema(config, values, topics, config.schemaNameAdjuster(), false, services.getService(CustomConverterRegistry.class), context),
                topics, MySqlOffsetContext.initial(config), () -> new MySqlConnection(new MySqlConnectionConfiguration(settings), null));
    }

    public static final class Task extends MySqlConnectorTask {
        @Override
        protected void registerServiceProviders(ServiceRegistry registry) {
            super.registerServiceProviders(registry);
            MySqlConverters.registerIn(registry, false);
        }

        @Override
        public ChangeEventSourceCoordinator<MySqlPartition, MySqlOffsetContext> start(Configuration config) {
            return BinlogReader.attach(config, () -> super.start(config));
        }
    }
}
