package rowtailor;

import com.mysql.cj.jdbc.NonRegisteringDriver;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.Map;
import java.util.Properties;

/** Serves Debezium's connector for MariaDB with MySQL's driver, so that TLS and values work alike for both. */
public final class MariaDbDriver extends NonRegisteringDriver {
    private static final String SCHEME = "jdbc:mariadb:";
    private static final Map<String, String> SSL_MODES =
            Map.of("disable", "DISABLED", "trust", "REQUIRED", "verify-ca", "VERIFY_CA", "verify-full", "VERIFY_IDENTITY");

    private MariaDbDriver() throws SQLException {}

    public static void register() {
        try {
            DriverManager.registerDriver(new MariaDbDriver());
        } catch (SQLException error) {
            throw new IllegalStateException(error);
        }
    }

    @Override
    public boolean acceptsURL(String url) {
        return url.startsWith(SCHEME);
    }

    @Override
    public Connection connect(String url, Properties given) throws SQLException {
        if (!acceptsURL(url)) {
            return null;
        }
        Properties properties = (Properties) given.clone();
        properties.setProperty("sslMode", SSL_MODES.get(given.getProperty("sslMode")));
        return super.connect("jdbc:mysql:" + url.substring(SCHEME.length()), properties);
    }
}
