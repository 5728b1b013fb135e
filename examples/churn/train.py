"""Trains a pipeline on made-up customers, saves it as churn.joblib, and prints its probabilities for customers.csv."""

from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

random = np.random.default_rng(0)
customers = pd.DataFrame(
    {
        "plan": random.choice(np.array(["basic", "family", "premium", np.nan], dtype=object), 2000),
        "months": random.integers(1, 60, 2000),
        "monthly_fee": random.uniform(5, 50, 2000).round(2),
    }
)
risk = customers["monthly_fee"] / 50 - customers["months"] / 60 + (customers["plan"] == "basic") / 2
outcome = np.where(risk + random.normal(0, 0.2, 2000) > 0.3, "leaves", "stays")

columns = make_column_transformer((OneHotEncoder(), ["plan"]), (SimpleImputer(), ["months", "monthly_fee"]))
pipeline = make_pipeline(columns, RandomForestClassifier(100, random_state=0)).fit(customers, outcome)
joblib.dump(pipeline, "churn.joblib")

print(pipeline.predict_proba(pd.read_csv(Path(__file__).with_name("customers.csv"))).tolist())
