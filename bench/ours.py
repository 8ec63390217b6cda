"""The adapter for fastknn: each task goes through the interface that a user would call.

Imports of fastknn are local, so that a peer's process does not load it.
"""

from dataclasses import replace


def forced(name, sample, work):
    """Search by the method of this name, whatever the planner would choose."""
    from fastknn._kernel import kernel

    (method,) = [each for each in kernel.METHODS if each.name == name]
    return adapter(sample, replace(work, algorithm=method))


def metric_options(work):
    """The metric as scikit-learn's estimators take it."""
    params = dict(work.params)
    return {"metric": work.metric, "p": params.pop("p", 2), "metric_params": params or None}


def eligible_rows(sample, work):
    n, m = len(sample.data), len(sample.queries)
    if work.n_groups:
        return {"groups": work.groups(n), "query_groups": work.groups(m), "same_group": True}
    return {"exclude": work.excluded(n, m)} if work.n_excluded else {"mask": work.mask(n)}


def adapter(sample, work):
    import fastknn

    data, labels, k = sample.data, sample.labels, work.k
    index_options = {"metric": work.metric, "algorithm": work.algorithm, **work.params}
    options = {**index_options, "workers": work.workers}
    match work.task:
        case "query":
            index, rows = fastknn.Index(data, **index_options), eligible_rows(sample, work)
            if work.one_by_one:
                return lambda queries: index.query(queries, k)[1]
            return lambda queries: index.query(queries, k, workers=work.workers, **rows)[1]
        case "count":
            index = fastknn.Index(data, **index_options)
            return lambda queries: index.count_radius(queries, work.radius, workers=work.workers)
        case "radius":
            index = fastknn.Index(data, **index_options)
            return lambda queries: index.query_radius(queries, work.radius, workers=work.workers)
        case "search":
            return lambda queries: fastknn.search(data, queries, k, **options).indices
        case "knearest":
            return lambda queries: [fastknn.knearest(queries[0], data, k, **options)]
        case "knn":
            return lambda queries: fastknn.knn(data, queries, labels, k, random_state=0, **options)
        case "knn_cv":
            return lambda _: fastknn.knn_cv(data, labels, k, random_state=0, **options)
        case "classifier":
            from fastknn.neighbors import KNeighborsClassifier

            model = KNeighborsClassifier(k, n_jobs=work.workers, **metric_options(work))
            return model.fit(data, labels).predict
        case "tune":
            from fastknn.neighbors import KNeighborsClassifierCV

            return KNeighborsClassifierCV(range(1, k + 1), cv=5).fit(data, labels).predict
    raise ValueError(f"unknown task {work.task!r}")
