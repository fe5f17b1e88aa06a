"""All that the console does. Pages, API and CLI call these functions, and hold no rules.

An action takes the acting user first, checks that user's role itself, and blocks until it is done.
It fails with a `RowtailorError`, whose text may be shown.

    accounts       logins, users and API tokens      audit          who did what
    policy         what a spec may reach             secrets        write-only, encrypted
    environments   and which need approval           drafts         edit, import, export
    templates      drafts to start from              catalog        test a connection, preview
    versions       deploy, promote, roll back        deployments    state, metrics, pause
    samples        real events beside the preview    alerts         and the webhook
    recovery       dead letters, and snapshots anew
"""
