import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { isAbsolute, join } from 'node:path';
import { rolldown } from 'rolldown';

/**
 * Joins the JavaScript that tsc wrote to a package's dist/esm into its entry points and a few chunks that they share.
 * Node takes a third of a millisecond to import a file, which came to most of the package's import time.
 */
export async function bundle(packageDir: string): Promise<void> {
  const dir = join(packageDir, 'dist/esm');
  const { exports } = JSON.parse(readFileSync(join(packageDir, 'package.json'), 'utf8'));
  const entries = Object.values<{ import?: string }>(exports).flatMap((entry) => entry.import ?? []);
  const input = Object.fromEntries(
    entries.map((path) => [path.slice('./dist/esm/'.length, -'.js'.length), join(packageDir, path)]),
  );
  const before = readdirSync(dir, { recursive: true, encoding: 'utf8' }).filter((file) => file.endsWith('.js'));
  const build = await rolldown({
    input,
    platform: 'node',
    tsconfig: false,
    external: (id) => !id.startsWith('.') && !isAbsolute(id),
  });
  const { output } = await build.write({ dir, chunkFileNames: 'chunks/[name].js', minifyInternalExports: false });
  await build.close();
  const written = new Set(output.map(({ fileName }) => join(fileName)));
  for (const file of before) if (!written.has(file)) rmSync(join(dir, file));
}
