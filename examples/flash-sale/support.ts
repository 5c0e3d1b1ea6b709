import type { ChildProcess } from 'node:child_process';

/** The child's next message. */
export function reply<T>(child: ChildProcess): Promise<T> {
  return new Promise((resolve, reject) => {
    child.once('message', resolve).once('exit', () => reject(new Error('A process of the sale failed')));
  });
}

export function printRow(name: string, ...cells: (string | number)[]): void {
  console.log(name.padEnd(14) + cells.map((cell) => String(cell).padStart(12)).join(''));
}
