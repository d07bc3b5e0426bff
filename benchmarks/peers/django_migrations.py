"""Apply the migrations of Wagtail and of Django's own apps to a database: one for each line of input."""

import sys
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.state import ProjectState

CONTRIB = "admin auth contenttypes sessions sites flatpages redirects postgres"
WAGTAIL = "admin users documents images embeds search contrib.forms contrib.redirects contrib.search_promotions"

url = urlsplit(sys.argv[1])
login = {"USER": url.username, "PASSWORD": url.password, "HOST": url.hostname, "PORT": url.port}
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:], **login}},
    INSTALLED_APPS=[
        *(f"django.contrib.{app}" for app in CONTRIB.split()),
        "wagtail",
        *(f"wagtail.{app}" for app in WAGTAIL.split()),
        "taggit",
    ],
    SECRET_KEY="benchmark",
    SITE_ID=1,
    USE_TZ=True,
    STATIC_URL="/static/",
    DEFAULT_AUTO_FIELD="django.db.models.AutoField",
)
django.setup()
executor = MigrationExecutor(connection)
executor.recorder.ensure_schema()
state = ProjectState(real_apps=executor.loader.unmigrated_apps)
plan = [migration for migration, _ in executor.migration_plan(executor.loader.graph.leaf_nodes())]
while plan and sys.stdin.readline():
    try:
        state = executor.apply_migration(state.clone(), plan[0])
    except Exception as error:
        print(f"failed {plan[0]}: {error!r:.200}", flush=True)
    else:
        print(f"applied {plan.pop(0)}", flush=True)
