import { type ReactElement, useEffect, useState } from 'react';
import { createRoot } from 'react-dom/client';
import { type Match, search } from './search.ts';

const SHOWN_MATCHES = 5;
const TYPING_PAUSE_MS = 100;

interface Outcome {
  readonly matches: readonly Match[];
  readonly error?: string;
}

/** What the last finished search found. A new query cancels the one before it. */
function useSearch(query: string): Outcome | undefined {
  const [outcome, setOutcome] = useState<Outcome>();
  useEffect(() => {
    if (query === '') return setOutcome({ matches: [] });
    const stale = new AbortController();
    const timer = setTimeout(async () => {
      const found = await search(query, stale.signal).then(
        (matches): Outcome => ({ matches }),
        (error: Error): Outcome => ({ matches: [], error: error.message }),
      );
      if (!stale.signal.aborted) setOutcome(found);
    }, TYPING_PAUSE_MS);
    return () => {
      clearTimeout(timer);
      stale.abort();
    };
  }, [query]);
  return outcome;
}

function SearchPage(): ReactElement {
  const [query, setQuery] = useState('I want my money back');
  const outcome = useSearch(query.trim());
  return (
    <>
      <h1>Search by meaning</h1>
      <p>Ask a shop's help pages in your own words.</p>
      <input
        type="search"
        aria-label="Question"
        value={query}
        onChange={(event) => setQuery(event.target.value)}
      />
      {outcome === undefined && <p role="status">Waiting for the model…</p>}
      {outcome?.error && <p role="alert">{outcome.error}</p>}
      <ol aria-live="polite">
        {outcome?.matches.slice(0, SHOWN_MATCHES).map(({ passage, score }) => (
          <li key={passage}>
            <span>{passage}</span>
            <data value={score}>{score.toFixed(2)}</data>
          </li>
        ))}
      </ol>
    </>
  );
}

createRoot(document.querySelector('main') as HTMLElement).render(<SearchPage />);
