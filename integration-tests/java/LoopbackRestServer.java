package org.apache.iceberg.rest;

import java.net.InetSocketAddress;
import java.util.Map;
import org.apache.iceberg.CatalogUtil;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.ee10.servlet.ServletHolder;
import org.eclipse.jetty.server.Server;

/** Serves the servlet of Iceberg's RESTCatalogServer, which itself listens on every interface. */
public class LoopbackRestServer {
  /** Returns the port. */
  public static int start(Map<String, String> properties) throws Exception {
    var catalog = CatalogUtil.buildIcebergCatalog("lake", properties, null);
    var context = new RESTCatalogServer.CatalogContext(catalog, properties);
    var handler = new ServletContextHandler();
    handler.addServlet(
        new ServletHolder(new RESTCatalogServlet(new RESTServerCatalogAdapter(context))), "/*");
    var server = new Server(new InetSocketAddress("127.0.0.1", 0));
    server.setHandler(handler);
    server.start();
    return server.getURI().getPort();
  }
}
