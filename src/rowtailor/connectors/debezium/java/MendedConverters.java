package rowtailor;

import io.debezium.bean.StandardBeanNames;
import io.debezium.bean.spi.BeanRegistry;
import io.debezium.config.Configuration;
import io.debezium.converters.custom.CustomConverterServiceProvider;
import io.debezium.relational.Column;
import io.debezium.relational.CustomConverterRegistry;
import io.debezium.relational.TableId;
import io.debezium.relational.ValueConverter;
import io.debezium.relational.ValueConverterProvider;
import io.debezium.service.spi.ServiceRegistry;
import java.util.List;
import java.util.Optional;
import org.apache.kafka.connect.data.SchemaBuilder;

/** Stands in for some of a connector's conversions, where the user has no converter of their own. */
abstract class MendedConverters extends CustomConverterRegistry {
    private CustomConverterRegistry users;
    private BeanRegistry beans;

    MendedConverters() {
        super(List.of());
    }

    /** Null leaves the column to Debezium. */
    abstract ValueConverter mended(Column column);

    void registerIn(ServiceRegistry registry) {
        registry.registerServiceProvider(new CustomConverterServiceProvider() {
            @Override
            public CustomConverterRegistry createService(Configuration config, ServiceRegistry services) {
                users = super.createService(config, services);
                beans = services.getService(BeanRegistry.class);
                return MendedConverters.this;
            }
        });
    }

    ValueConverterProvider builtIns() {
        return beans.lookupByName(StandardBeanNames.VALUE_CONVERTER, ValueConverterProvider.class);
    }

    @Override
    public Optional<SchemaBuilder> registerConverterFor(TableId table, Column column, Object defaultValue) {
        return users.registerConverterFor(table, column, defaultValue);
    }

    @Override
    public Optional<ValueConverter> getValueConverter(TableId table, Column column) {
        return users.getValueConverter(table, column).or(() -> Optional.ofNullable(mended(column)));
    }
}
