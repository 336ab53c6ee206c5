//! Tests of telling a compose project's own service from what stands around it.

use super::*;

const COMPOSE: &str = "services:
  adminer: { image: adminer, ports: ['8080:8080'] }
  charts: { build: ./charts, ports: ['3030:3000'] }
  client: { build: ./client, ports: ['5173:80'] }
  db: { image: postgres, ports: ['5432:5432'] }
  db-metrics: { image: prometheuscommunity/postgres-exporter }
  edge: { image: 'traefik:3', ports: ['80:80'] }
  reports: { build: ./reports, ports: ['8001:80'] }
  shop:
    build: ./shop
    depends_on: [db]
    environment: [SELF_URL=http://shop:8000, SITE_URL=http://localhost, LINK_URL=http://client]
";
const ORDERS: &str = r#"router = APIRouter(prefix="/orders")
@router.post("/preview")
def preview(order):
    return order
@router.post("/mine")
def mine(user: CurrentUser):
    db.add(user)
@router.post(
    "/", status_code=201
)
def create(order):
    db.add(order)
"#;
const MAIN: &str = r#"API_PREFIX = "/api/v1"
allowed_origins = [
    "http://localhost:4200",
]
app.include_router(api_router, prefix=settings.API_PREFIX)
@app.post("/login")
def login():
    db.query(User)
"#;

#[test]
fn the_load_goes_to_a_route_of_the_service_that_calls_a_dependency() {
    let project = project(&[
        ("compose.yaml", COMPOSE),
        ("compose.override.yaml", "services: { shop: { ports: ['5678:5678', '8000:8000'] } }"),
        ("charts/Dockerfile", "FROM grafana/grafana:11"),
        ("client/package.json", r#"{ "dependencies": { "react": "19" } }"#),
        ("client/.env", "MAIL_URL=http://localhost:8025"),
        ("client/api.js", "fetch('https://fonts.cdn.io')"),
        ("reports/app.js", "app.post('/', () => fetch('http://localhost:9300'))"),
        ("shop/main.py", MAIN),
        ("shop/orders.py", ORDERS),
    ]);
    let report = drafted(project.path());
    assert_eq!(proxies(&report), ["db postgres 127.0.0.1:5432"]);
    assert_eq!(report.load, "POST http://127.0.0.1:8000/api/v1/orders/");
}

#[test]
fn a_service_that_publishes_no_port_does_not_get_a_tools_port() {
    let compose = "services:
  adminer: { image: adminer, ports: ['8080:8080'] }
  shop: { build: ., environment: ['STORE_HOST=db:5432', 'ASPNETCORE_URLS=http://+:8000'] }
";
    let project = project(&[("compose.yaml", compose)]);
    let report = drafted(project.path());
    assert_eq!(proxies(&report), ["store postgres db:5432"]);
    assert_eq!(report.load, "GET http://127.0.0.1:8081/");
    assert_noted(&report, "Compose publishes no port of `shop`");
}

#[test]
fn routes_are_read_as_each_framework_writes_them() {
    for (file, code, load) in [
        ("app.py", "@app.route('/vote', methods=['POST', 'GET'])", "POST /vote"),
        ("main.go", r#"r.HandleFunc("/posts", list)"#, "GET /posts"),
        ("main.rs", r#"#[get("/users")]"#, "GET /users"),
        ("todos.js", "router.post('/', add)\napp.use('/todos', todoRouter)", "POST /todos/"),
        ("app.js", "app.get('/carts/:cart', show)", "GET /carts/1"),
        ("app.js", "app.post('/hooks/hunter2', hook)", "GET /"),
        ("A.java", "@RequestMapping(\"/pets\")\nclass A {\n@PostMapping\nvoid a()", "POST /pets"),
    ] {
        let project = project(&[(".env", "A_URL=http://127.0.0.1:9000"), (file, code)]);
        assert_eq!(drafted(project.path()).load.replace("http://127.0.0.1:8080", ""), load);
    }
}
